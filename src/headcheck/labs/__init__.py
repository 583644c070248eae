"""Experiments on a learner's own transformer.

building, workshop      a subject at a chosen size, with its switches set; the reference, where the code cannot serve
steering, training      attention with weights set by hand; two tasks to train on. properties/ uses these too
sentence, scale, depth, lookup, order       one experiment each
presets, inspection     shapes and parameter counts at published sizes
gpt2/                   real weights
showing                 tables, progress and plots
"""
