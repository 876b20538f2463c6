# PAS-20 asked in Spanish. The translations are model-written.
_base_ = 'hyro_mmseg::hyro/hyro_siglip2.py'

model = dict(
    prompts=dict(
        aeroplane='avión', bicycle='bicicleta', bird='pájaro', boat='barco',
        bottle='botella', bus='autobús', car='coche', cat='gato', chair='silla',
        cow='vaca', diningtable='mesa de comedor', dog='perro', horse='caballo',
        motorbike='motocicleta', person='persona', pottedplant='planta en maceta',
        sheep='oveja', sofa='sofá', train='tren', tvmonitor='televisor'))
