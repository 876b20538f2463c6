"""Where the released modules and names are now. Every path starts below ``hyro_mmseg``."""

# Modules that are gone, each with the module that took its names.
MODULES = {
    'apis.background': '_words.background',
    'apis.classes': '_words.classes',
    'apis.drawing': '_drawing',
    'apis.familiarity': '_words.familiarity',
    'apis.fonts': '_fonts',
    'apis.overlap': '_prefetch',
    'apis.prediction': '_prediction',
    'apis.preparing': '_inference.preparing',
    'datasets.pixels': '_photos',
    'models.segmentors.edges': '_inference.edges',
    'models.segmentors.encodings': '_inference.encoding',
    'models.segmentors.inference': '_inference.pipeline',
    'models.segmentors.labelling': '_inference.maps',
    'models.segmentors.protocol': '_inference.protocol',
    'models.segmentors.shortlist': '_inference.shortlist',
    'models.segmentors.tiles': '_inference.tiles',
}

# Single names that were moved or renamed.
NAMES = {
    'apis.output_folder.frame_stem': '_output.sources.frame_stem',
    'apis.classes.BACKGROUND': 'vocabulary.BACKGROUND',
    'apis.classes.scene_words': '_words.background.scene_words',
    'apis.classes.with_background': '_words.background.with_background',
    'apis.photos.LABELS_SUFFIX': '_prediction.LABELS_SUFFIX',
    'apis.photos.OVERLAY_SUFFIX': '_prediction.OVERLAY_SUFFIX',
    'apis.photos.Photo': '_photos.Photo',
    'apis.photos.local_path': '_photos.local_path',
    'apis.photos.to_pixels': '_photos.to_pixels',
    'apis.predictor.EncodedPhoto': '_inference.encoding.EncodedPhoto',
    'datasets.files.name_of': '_photos.name_of',
    'datasets.files.read_image': '_photos.read_image',
    'datasets.files.rgb_of': '_photos.rgb_of',
    'datasets.files.save_labels': '_prediction.save_labels',
    'datasets.files.upright_size': '_photos.upright_size',
    'formats.writer.Region': '_aliases.class_regions.Region',
    'formats.writer.regions_of': '_aliases.class_regions.regions_of',
    'models.decode_heads.base.cost_volume': '_cost_volume.cost_volume',
    'models.segmentors.encodings.Question': '_words.query.PromptEmbeddings',
    'models.segmentors.inference.label_photo': '_aliases.inference.label_photo',
    'models.segmentors.labelling.best_of_each_class': '_aliases.inference.best_of_each_class',
    'models.segmentors.labelling.contenders': '_inference.maps.drop_losing_classes',
    'models.segmentors.labelling.fitted': '_inference.maps.shrink_to_fit',
    'models.segmentors.labelling.label_pixels': '_aliases.inference.label_pixels',
    'models.segmentors.precision.PRECISIONS': '_inference.protocol.PRECISIONS',
    'models.segmentors.tiles.blend_tiles': '_aliases.inference.blend_tiles',
}

# Methods that only users still call. Each is a function of that name in ``methods.py``.
METHODS = (
    '_inference.encoding.EncodedPhoto.labelled',
    '_inference.protocol.Protocol.decide',
    'models.segmentors.open_vocab_segmentor.OpenVocabSegmentor.label',
    'models.segmentors.open_vocab_segmentor.OpenVocabSegmentor.score_maps',
)
