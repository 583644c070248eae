"""Times hand-written attention beside PyTorch's fused kernels. The tests that drive it are in benchmarks/.

settings, shapes    what was asked for, and the sizes that come of it
devices             all that differs between the CPU, CUDA and MPS
work                one computation, with its inputs and its answer in float64; a job is one way to do it
bound, rivals       jobs from a learner's code and from PyTorch's (`composed` covers designs with no stock layer)
decoding            jobs from a learner's code with its key-value cache
lineup              who runs against whom, and at which shapes
referee             refuses what would not fit, and compares outputs before anything is timed
session, plugin     the pytest side
standings           ratios and growth, which `table`, `plots` and `page` show
"""
