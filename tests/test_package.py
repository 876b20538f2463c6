import configparser

from tests.helpers import ROOT, run_process


def test_importing_registers_everything_and_loads_no_tower_library():
    code = """
import sys, hyro_mmseg
from mmseg.registry import MODELS
names = 'CLIPBackbone PairedBackbone HyRoNeck CATSegHead CosineHead OpenVocabSegmentor'.split()
print(set(names) <= set(MODELS.module_dict), {'open_clip', 'transformers'} & set(sys.modules))
"""
    assert 'True set()' in run_process('python', '-c', code)


def test_the_wheel_lists_every_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / 'setup.cfg')
    listed = setup['options']['packages'].split()
    folders = (path.parent.relative_to(ROOT) for path in ROOT.glob('hyro_mmseg/**/__init__.py'))
    assert {'.'.join(folder.parts) for folder in folders} | {'hyro_mmseg.configs'} == set(listed)
