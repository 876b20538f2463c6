"""The parts of an output folder, which :class:`hyro_mmseg.apis.output_folder.OutputFolder` joins.

One rule holds throughout: a file is replaced only if hyro wrote it and nobody has changed it, and
only by a complete one.
"""
