import torch
from transformers import Dinov2Config, Dinov2Model


def save_small_dino(folder, seed=0):
    """DINOv2's architecture with a few random weights."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        Dinov2Model(Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=1)).save_pretrained(folder)
    return folder
