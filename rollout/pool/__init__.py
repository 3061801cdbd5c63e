"""Plays episodes on many devices at once, and keeps going when some of them fail."""

from rollout.pool.handle import Limits as Limits
from rollout.pool.play import Actor as Actor
from rollout.pool.play import Fork as Fork
from rollout.pool.play import Job as Job
from rollout.pool.play import Turn as Turn
from rollout.pool.pool import Pool as Pool
