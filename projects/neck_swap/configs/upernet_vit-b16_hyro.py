_base_ = 'mmseg::vit/vit_vit-b16_mln_upernet_8xb2-80k_ade20k-512x512.py'

custom_imports = dict(imports=['hyro_mmseg'])
custom_hooks = [dict(type='FreezeHook', trainable=None), dict(type='GeometryHook')]
# Ours goes first, where the maps are still small, and the model's own neck follows.
model = dict(
    neck=dict(
        _delete_=True, type='ChainedNeck',
        necks=[
            dict(type='HyRoNeck', in_channels=[768, 768, 768, 768], input_scale='auto'),
            {{_base_.model.neck}},
        ]))
