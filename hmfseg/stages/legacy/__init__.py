"""Stages that only old model files name. Training makes none of them.

A released model has to give the same labels for ever, so their arithmetic must not change. Only
`model/tags.py` imports them.
"""
