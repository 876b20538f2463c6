"""Stand-ins for SAM 2, and for the model whose labels it splits."""

import cv2
import numpy as np
import torch

from hyro_mmseg import Predictor
from hyro_mmseg.inference.objects.memory import Memory, Recalled
from hyro_mmseg.inference.objects.sam import Masks, Role, SamFeatures
from hyro_mmseg.inference.scores import LabelMap

_MEMORY_WIDTHS = (
    'memory_attention_hidden_size', 'memory_attention_feed_forward_hidden_size',
    'memory_encoder_hidden_size', 'mask_downsampler_embed_dim', 'memory_fuser_embed_dim',
    'memory_fuser_intermediate_dim',
)  # fmt: skip


def write_sam(folder, memory=False):
    """A tiny seeded SAM 2. Its logits are near 0, so its objects follow the labels."""
    import transformers as hf

    widths, width = [8, 16, 32, 64], 128 if memory else 16
    backbone = dict(
        hidden_size=8, embed_dim_per_stage=widths, blocks_per_stage=[1, 1, 1, 1], mlp_ratio=1.0
    )
    parts = dict(
        vision_config=hf.Sam2VisionConfig(
            backbone_config=hf.Sam2HieraDetConfig(global_attention_blocks=[], **backbone),
            backbone_channel_list=widths[::-1],
            backbone_feature_sizes=[[32, 32], [16, 16], [8, 8]],
            fpn_hidden_size=width,
        ),
        prompt_encoder_config=dict(hidden_size=width, image_size=128),
        mask_decoder_config=dict(
            hidden_size=width, mlp_dim=16, num_attention_heads=1, iou_head_hidden_dim=8
        ),
    )
    torch.manual_seed(0)
    if memory:
        parts |= dict.fromkeys(_MEMORY_WIDTHS, width)
        parts |= dict(image_size=128, memory_attention_rope_feat_sizes=[8, 8])
        model = hf.Sam2VideoModel(hf.Sam2VideoConfig(**parts, memory_attention_num_layers=2))
    else:
        model = hf.Sam2Model(hf.Sam2Config(**parts))
    model.save_pretrained(folder)
    return str(folder)


class ColourMemory:
    """Remembers an object's colour, and finds the patch of it nearest to a window's middle."""

    def remember(self, features, window, mask, pointer):
        colours = self._cells(features.middle, window)
        colour = np.bincount(colours.ravel(), mask[2::4, 2::4].ravel()).argmax()
        return Memory(colour, None, None, None)

    def recall(self, features, window, marked, recent):
        patches = self._cells(features.fine, window)
        is_alike = self._cells(features.middle, window) == marked[-1].tokens
        rows, columns = np.indices(patches.shape)
        distances = np.hypot(rows - rows.mean(), columns - columns.mean()) + 1e3 * ~is_alike
        mask = is_alike & (patches == patches.flat[distances.argmin()])
        return Recalled(np.float32(16 * mask - 8), 0.95, 1 if mask.any() else -1, None)

    @staticmethod
    def _cells(values, window):
        return values[0, 0].numpy()[tuple(slice(4 * one.start, 4 * one.stop) for one in window)]


class ColourSam:
    """Takes every patch of one colour for an object, which is right for a drawing of flat shapes.

    A box selects the colour that it holds most of without reaching far outside. Points add and
    remove patches. Use it as ``predictor.sam = ColourSam()``.
    """

    side, signature = 256, torch.zeros(8)
    memory = ColourMemory()

    def encode(self, pixels, size):
        """``coarse`` has each pixel's colour, from which the cells on an edge get their share."""
        grid, exact = (size[1] // 4, size[0] // 4), np.uint8(pixels // 64 @ [16, 4, 1])
        colours = cv2.resize(exact, grid, interpolation=cv2.INTER_NEAREST_EXACT).astype(int)
        patches = np.zeros(colours.shape, int)
        for colour in np.unique(colours):
            ids = cv2.connectedComponents(np.uint8(colours == colour))[1]
            patches[ids > 0] = ids[ids > 0] + patches.max()
        return SamFeatures(*(torch.tensor(one)[None, None] for one in (patches, colours, exact)))

    def decode(self, features, points, roles, previous=None, ambiguous=False):
        patches = features.fine[0, 0].numpy()
        cells = np.int64(points * patches.shape[::-1] + 1e-6)
        masks = [self._mask(patches, one, roles, previous) for one in cells]
        if roles == [Role.TOP_LEFT, Role.BOTTOM_RIGHT]:
            masks = [self._shares(features, mask) for mask in masks]
        count = 3 if ambiguous or (len(roles) == 1 and previous is None) else 1
        logits = np.float32(16 * np.array(masks)[:, None] - 8).repeat(count, 1)
        return Masks(logits, np.full((len(points), count), 0.95, np.float32))

    @staticmethod
    def _shares(features, mask):
        is_alike = features.coarse == features.middle[0, 0].numpy()[mask][0]
        shares = cv2.resize(
            np.float32(is_alike[0, 0]), mask.shape[::-1], interpolation=cv2.INTER_AREA
        )
        return shares * cv2.dilate(np.uint8(mask), np.ones((3, 3)))

    @staticmethod
    def _mask(patches, cells, roles, previous):
        mask = np.zeros(patches.shape, bool) if previous is None else previous > 0
        if Role.TOP_LEFT in roles:
            (left, top), (right, bottom) = cells[roles.index(Role.TOP_LEFT) :][:2]
            areas = np.bincount(patches.ravel())
            inside = np.bincount(patches[top:bottom, left:right].ravel(), minlength=len(areas))
            mask = patches == (2 * inside - areas)[1:].argmax() + 1
        for (x, y), role in zip(cells, roles, strict=True):
            if role in (Role.INSIDE, Role.OUTSIDE):
                mask[patches == patches[y, x]] = role == Role.INSIDE
        return mask


def label_by_colour(monkeypatch):
    """Replace the model and SAM: a vivid pixel gets the first class, and any other the second."""

    def label_features(model, features, photo, query, protocol):
        is_dull = photo.amax(0) - photo.amin(0) < 150
        is_dull |= 0 in query.vocabulary.descriptions  # The model gives a description no pixels.
        return LabelMap(is_dull.long(), torch.full(is_dull.shape, 0.95), None)

    monkeypatch.setattr('hyro_mmseg.inference.predictor.label_features', label_features)
    monkeypatch.setattr(Predictor, 'sam', ColourSam())


def rank_by(monkeypatch, judge):
    """Replace the ranker by a function from cues to scores and purities. It prefers by score."""
    ranker = 'hyro_mmseg.inference.objects.ranking.run_ranker'
    monkeypatch.setattr(ranker, lambda cues: judge(cues)[:, [0, 1, 0]])
