"""Training the ranker."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hyro_mmseg import Predictor
from hyro_mmseg.utils import atomic
from projects.objects.samples import Sample, gather

_NETWORKS = 4  # They differ by their seed, and their mean is one wider network.
_WIDTH, _DECAY, _STEPS = 24, 2e-3, 150
_WEIGHTS = 1.5, 0.5  # of the losses on the score and on the purity
_PAIR_WEIGHT = 0.15  # of the loss on the preference
_GOOD, _POOR = 0.7, 0.3  # A pair has one mask with more IoU than the first, and none with less.
_LEAST_GAP, _MOST_GAP = 0.02, 0.2  # in IoU. A wider gap counts for no more.


def fit(predictor: Predictor, root: Path, out: Path) -> None:
    """Train with a predictor's SAM, detectors and label maps, and write the ranker to ``out``."""
    samples = list(gather(predictor, root))
    atomic.write_text(out, json.dumps(train(samples)) + '\n')
    print(f'Trained on {sum(len(one.truth) for one in samples):,} candidates, and wrote {out}.')


def train(samples: Sequence[Sample]) -> dict:
    """Fit the network, and return what its file holds."""
    rows = np.concatenate([np.column_stack([*one.cues.values()]) for one in samples])
    inputs = torch.tensor(rows).float()
    mean, std = inputs.mean(0), inputs.std(0) + 0.01
    firsts, seconds = zip(
        *(_train_one((inputs - mean) / std, samples, seed) for seed in range(_NETWORKS)),
        strict=True,
    )
    hidden = torch.cat([layer.weight for layer in firsts])
    layers = {  # The first also standardises the cues.
        'hidden': (hidden / std).T,
        'hidden_bias': torch.cat([layer.bias for layer in firsts]) - hidden @ (mean / std),
        'output': torch.cat([layer.weight.T for layer in seconds]) / _NETWORKS,
        'output_bias': torch.stack([layer.bias for layer in seconds]).mean(0),
    }
    rounded = {key: weight.double().round(decimals=4).tolist() for key, weight in layers.items()}
    return {'cues': list(samples[0].cues), **rounded}


def _train_one(inputs: Tensor, samples: Sequence[Sample], seed: int) -> tuple[nn.Linear, nn.Linear]:
    truth = np.concatenate([one.truth for one in samples])
    truth[:, 0] *= ((truth[:, 0] - 0.4) / 0.2).clip(0, 1)  # PQ gives nothing below a half.
    # A crowded photo counts for more than a plain one, but not in proportion to its candidates.
    weights = np.concatenate([one.is_labelled * len(one.truth) ** -0.3 for one in samples])
    targets = torch.tensor(truth).float()
    shares = torch.tensor(weights[:, None] / weights.mean() * _WEIGHTS).float()
    better, worse, gaps = _pairs(samples)

    torch.manual_seed(seed)
    hidden, output = nn.Linear(inputs.shape[1], _WIDTH), nn.Linear(_WIDTH, 3)
    network = nn.Sequential(hidden, nn.Tanh(), output)
    optimizer = torch.optim.LBFGS(
        network.parameters(), max_iter=_STEPS, history_size=20, line_search_fn='strong_wolfe'
    )

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = network(inputs)
        value = (
            F.binary_cross_entropy_with_logits(logits[:, :2], targets, shares)
            + _PAIR_WEIGHT * F.softplus(logits[worse, 2] - logits[better, 2]) @ gaps
            + _DECAY / 2 * (hidden.weight.square().sum() + output.weight.square().sum())
        )
        value.backward()
        return value

    optimizer.step(loss)
    return hidden, output


def _pairs(samples: Sequence[Sample]) -> tuple[Tensor, Tensor, Tensor]:
    """The rows of the better and of the worse of competing masks, and weights that sum to 1."""
    pairs, weights, start = [], [], 0
    for one in samples:
        ious = one.truth[:, 0] * one.is_labelled
        gaps = (ious[:, None] - ious) * one.competes * (ious[:, None] > _GOOD) * (ious > _POOR)
        pairs.append(start + np.argwhere(is_pair := gaps > _LEAST_GAP))
        weights.append(np.minimum(gaps[is_pair], _MOST_GAP) / max(is_pair.sum(), 1))
        start += len(ious)
    better, worse = torch.tensor(np.concatenate(pairs)).T
    return better, worse, F.normalize(torch.tensor(np.concatenate(weights)).float(), 1, 0)
