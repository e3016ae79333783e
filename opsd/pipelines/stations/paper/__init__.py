"""The paper's Transformer-CNN cascade, and its rivals."""
