"""The ablation grid: configs for ViT-B/16, and a command that runs it on SigLIP 2."""
