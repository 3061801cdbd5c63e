"""Vision-language models: one backbone, a network per role, packed scoring and sampling."""
