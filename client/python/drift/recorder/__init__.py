"""The recorder. It only writes down what a job does; all analysis is the daemon's.

session.py follows the job's steps, ops.py and modules.py see its calls, memory.py knows which call wrote each tensor,
and sketch.py reduces a tensor to a few numbers. log.py holds one step, and writer.py puts it into files.
kept.py finds what a step changes beside the weights.
"""
