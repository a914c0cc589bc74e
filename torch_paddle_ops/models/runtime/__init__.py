"""What a loaded model calls where torch has no function for the job.

Users' pickles name these modules and functions. So each must stay, and keep its arguments.
"""
