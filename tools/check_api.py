"""Fail if a program written against a released commit could break: ``check_api.py COMMIT``."""

import sys

import griffe

_NOW_AN_ALIAS = griffe.BreakageKind.OBJECT_CHANGED_KIND
# Each is meant, and breaks no program.
_ACCEPTED = {
    ('hyro_mmseg.errors.blaming', _NOW_AN_ALIAS),
    ('hyro_mmseg.errors.blaming_config_of', _NOW_AN_ALIAS),
    ('hyro_mmseg.models.backbones.base.fit', _NOW_AN_ALIAS),
    ('hyro_mmseg.models.decode_heads.upsampling.UpsamplingStage.steer', _NOW_AN_ALIAS),
    # The default model is hyro-siglip2.
    ('hyro_mmseg.apis.predictor.Predictor.__init__', griffe.BreakageKind.PARAMETER_CHANGED_DEFAULT),
}


def main(released: str) -> int:
    old, new = griffe.load_git('hyro_mmseg', ref=released), griffe.load('hyro_mmseg')
    breakages = [
        breakage
        for breakage in griffe.find_breaking_changes(old, new)
        # griffe compares the source text of an attribute's value, so any rewording would count.
        if breakage.kind is not griffe.BreakageKind.ATTRIBUTE_CHANGED_VALUE
        and (breakage.obj.path, breakage.kind) not in _ACCEPTED
    ]
    for breakage in breakages:
        print(breakage.explain())
    return int(bool(breakages))


if __name__ == '__main__':
    sys.exit(main(sys.argv[1]))
