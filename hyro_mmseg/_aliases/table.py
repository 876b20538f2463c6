"""Where the released modules and names are now. Every path starts below ``hyro_mmseg``."""

# Modules that are gone, each with the module that took its names.
MODULES = {
    'apis.drawing': '_drawing',
    'apis.fonts': '_fonts',
    'apis.overlap': '_prefetch',
    'apis.prediction': '_prediction',
    'datasets.pixels': '_photos',
}

# Single names that were moved or renamed.
NAMES = {
    'apis.output_folder.frame_stem': '_output.sources.frame_stem',
    'apis.photos.LABELS_SUFFIX': '_prediction.LABELS_SUFFIX',
    'apis.photos.OVERLAY_SUFFIX': '_prediction.OVERLAY_SUFFIX',
    'apis.photos.Photo': '_photos.Photo',
    'apis.photos.local_path': '_photos.local_path',
    'apis.photos.to_pixels': '_photos.to_pixels',
    'datasets.files.name_of': '_photos.name_of',
    'datasets.files.read_image': '_photos.read_image',
    'datasets.files.rgb_of': '_photos.rgb_of',
    'datasets.files.save_labels': '_prediction.save_labels',
    'datasets.files.upright_size': '_photos.upright_size',
    'formats.writer.Region': '_aliases.class_regions.Region',
    'formats.writer.regions_of': '_aliases.class_regions.regions_of',
}
