"""Experiments on a learner's own transformer.

building                a subject at a chosen size, with its own switches set
steering, training      attention with weights set by hand; two tasks to train on. properties/ uses these too
specimens               a component with a feature switched off
workshop                whose code serves an experiment: the learner's, or else the reference
sentence, scale, depth, lookup, order       one experiment each, with `measure`, `describe` and `draw`
presets, inspection     shapes and parameter counts at published sizes
showing                 tables, progress and plots
"""
