"""Whether a word's radius says how deep it lies in the tree of concepts."""

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.stats import spearmanr

from hyro_mmseg._words.concepts import concept_tree
from hyro_mmseg.apis.analysis import switches
from hyro_mmseg.models import OpenVocabSegmentor
from hyro_mmseg.vocabulary import Vocabulary


@torch.no_grad()
def radius_against_depth(model: OpenVocabSegmentor) -> tuple[Figure, dict[str, float]]:
    """Plot each concept's radius against its depth, and give the rank correlations.

    A concept's depth is the number of concepts that it is a kind of. In a ball of any curvature,
    an embedding's hyperbolic radius is twice its length.
    """
    tree = concept_tree()
    words = Vocabulary.from_names(tree.natures)
    depths = np.array([len(tree.lineage(concept)) - 1 for concept in words.names])
    with switches.towers_alone(model):
        embeddings = {'before training': model.extract_text(words)}
    embeddings['after training'] = model.extract_text(words)

    figure, correlations = Figure(figsize=(10, 4), layout='constrained'), {}
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(depths))
    for axes, (step, text) in zip(figure.subplots(1, 2), embeddings.items(), strict=True):
        radii = 2 * text.float().norm(dim=1).cpu().numpy()
        correlations[step] = float(spearmanr(depths, radii).statistic)
        axes.scatter(depths + jitter, radii, s=4, alpha=0.4)
        levels = np.unique(depths)
        axes.plot(levels, [np.median(radii[depths == d]) for d in levels], 'k', label='median')
        title = f'{step}: rank correlation {correlations[step]:.2f}'
        axes.set(title=title, xlabel='depth in the tree of concepts', ylabel='hyperbolic radius')
        axes.legend()
    return figure, correlations
