"""Stages that are learnt one after another, and what they make a model forget."""
