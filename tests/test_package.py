import configparser

import pytest

from hyro_mmseg import InputError
from hyro_mmseg.cli.config_options import read_config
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


def test_the_wheel_holds_the_pages_files():
    setup = configparser.ConfigParser()
    setup.read(ROOT / 'setup.cfg')
    folder, patterns = ROOT / 'hyro_mmseg' / 'web', setup['options.package_data']['hyro_mmseg.web']
    listed = {path for pattern in patterns.split(', ') for path in folder.glob(pattern)}
    assert listed == {p for p in folder.rglob('*.*') if p.suffix not in ('.py', '.pyc')}


def test_a_shipped_config_is_found_by_name_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ('hyro_demo_shapes', 'hyro_demo_shapes.py'):
        assert read_config(name).model.vocabulary == 'shapes'
    (tmp_path / 'hyro_demo_shapes.py').write_text("model = dict(vocabulary='mine')")
    assert read_config('hyro_demo_shapes.py').model.vocabulary == 'mine'
    with pytest.raises(InputError, match=r'The shipped ones: .*hyro_starter'):
        read_config('hyro_demo')
