# PAS-20 asked in Korean. The translations are model-written.
_base_ = 'hyro_mmseg::hyro/hyro_siglip2.py'

model = dict(
    prompts=dict(
        aeroplane='비행기', bicycle='자전거', bird='새', boat='보트', bottle='병', bus='버스',
        car='자동차', cat='고양이', chair='의자', cow='소', diningtable='식탁', dog='개',
        horse='말', motorbike='오토바이', person='사람', pottedplant='화분', sheep='양',
        sofa='소파', train='기차', tvmonitor='텔레비전'))
