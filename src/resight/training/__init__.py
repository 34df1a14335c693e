"""Contrastive training of the temporal encoder (Shao et al., WACV 2021). Requires PyTorch."""
