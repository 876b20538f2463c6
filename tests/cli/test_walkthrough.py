"""The commands of docs/walkthrough.md as they are written, on a tiny starter for two steps."""

import json
import re
import shlex

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file

from hyro_mmseg.checkpoints import ModelFile
from hyro_mmseg.cli import main
from tests.helpers import ROOT, noise_photo


def test_the_walkthrough(starter, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / 'classes.txt').write_text('soil\nleaf, foliage\n')
    for seed, (split, name) in enumerate([('train', 'a'), ('train', 'b'), ('val', 'c')]):
        photo = noise_photo(seed=seed)
        for kind, array in (('images', photo), ('masks', np.uint8(photo[..., 1] > 127))):
            (tmp_path / split / kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(array).save(f'{split}/{kind}/{name}.png')

    page = (ROOT / 'docs' / 'walkthrough.md').read_text('utf-8')
    script = ''.join(re.findall(r'```bash\n(.*?)```', page, re.DOTALL)).replace('\\\n', '')
    commands = [shlex.split(line) for line in script.replace('200', '2').splitlines()]
    assert len(commands) == 7
    for program, *arguments in commands:
        assert (program, main(arguments)) == ('hyro', 0), arguments

    for path in re.findall(r'`(work_dirs/\S+)`', page):
        assert (tmp_path / path).is_file()
    assert json.loads((tmp_path / 'work_dirs/mine/results.json').read_text())['own']['images'] == 1
    assert (tmp_path / 'after' / 'c.overlay.png').is_file()
    assert ModelFile.read('mine.safetensors').trained_on == ['soil', 'leaf', 'foliage']
    before, after = load_file(starter), load_file('mine.safetensors')
    key = 'decode_head.embed.weight'
    assert 0 < torch.dist(before[key], after[key], float('inf')) < 0.01
