"""Fail if a program that was written against a released commit could break."""

import sys

import griffe

from hyro_mmseg._aliases.table import METHODS, MODULES, NAMES

_RELEASED = ('7165da2', '6d6df54')
_NOW_AN_ALIAS = griffe.BreakageKind.OBJECT_CHANGED_KIND
# Each is meant, and breaks no program.
_ACCEPTED = {
    ('hyro_mmseg.errors.blaming', _NOW_AN_ALIAS),
    ('hyro_mmseg.errors.blaming_config_of', _NOW_AN_ALIAS),
    ('hyro_mmseg.models.backbones.base.fit', _NOW_AN_ALIAS),
    ('hyro_mmseg.models.decode_heads.upsampling.UpsamplingStage.steer', _NOW_AN_ALIAS),
    # Its base class is Prediction, as before; griffe compares the paths.
    ('hyro_mmseg.video.labelling.FramePrediction', griffe.BreakageKind.CLASS_REMOVED_BASE),
    # The default model is hyro-siglip2.
    ('hyro_mmseg.apis.predictor.Predictor.__init__', griffe.BreakageKind.PARAMETER_CHANGED_DEFAULT),
}


def _load_with_old_paths() -> griffe.Object | griffe.Alias:
    """Load today's package, and add the aliases that it makes at run time."""
    package = griffe.load('hyro_mmseg', search_paths=['.'])
    for path in METHODS:
        package.set_member(path, package[f'_aliases.methods.{path.rpartition(".")[2]}'])
    names = {}
    for old, new in MODULES.items():
        package.set_member(old, griffe.Module(old.rpartition('.')[2]))
        names.update({f'{old}.{name}': f'{new}.{name}' for name in package[new].members})
    for old, new in {**names, **NAMES}.items():
        package.set_member(old, griffe.Alias(old.rpartition('.')[2], f'hyro_mmseg.{new}'))
    return package


def main(*commits: str) -> int:
    """Compare with the given commits, or with every released one, and return the exit status."""
    today = _load_with_old_paths()
    breakages = [
        f'{commit}: {breakage.explain()}'
        for commit in commits or _RELEASED
        for breakage in griffe.find_breaking_changes(
            griffe.load_git('hyro_mmseg', ref=commit), today
        )
        # griffe compares the source text of an attribute's value, so any rewording would count.
        if breakage.kind is not griffe.BreakageKind.ATTRIBUTE_CHANGED_VALUE
        and (breakage.obj.path, breakage.kind) not in _ACCEPTED
    ]
    print(*breakages or ['No released name or argument has changed.'], sep='\n')
    return int(bool(breakages))


if __name__ == '__main__':
    sys.exit(main(*sys.argv[1:]))
