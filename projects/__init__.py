"""Worked extensions of hyro_mmseg. The package never imports them."""
