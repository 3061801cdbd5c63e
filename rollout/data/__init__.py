"""Reads data sets from outside: demonstrations, and tables of steps.

| Form                  | Touches                                                                                     |
| AndroidControl, UI-R1 | Points in pixels. With `screenshot_widths` and `screenshot_heights`, they follow a resizing |
| OS-Atlas              | Points or boxes, in thousandths                                                             |
| GUI-R1                | Points or boxes, in pixels or shares. The whole file decides which                          |
| AndroidControl-CL     | Points or boxes, in shares. We take its scrolls to be AndroidControl's                      |

A box is left, top, right and bottom, and its centre is the demonstrated touch. A scroll names the side that it
reveals. GUI-Odyssey's rows in OS-Atlas and GUI-R1 name the finger's way instead, and are turned round.

These steps are left out:

- Actions that we lack, such as `rightclick` and `impossible`, and text that GUI-R1 lost.
- Scrolls of an unknown sense, as in GUI-R1's training files, unless a column `group` says `android`.
- Touches off the screenshot. If they are over 1% of a file's steps, the file is refused. So is one that mixes units.
"""

from rollout.data.androidcontrol import read_demonstrations
from rollout.data.matching import matches
from rollout.data.shown import Demonstration, Shown

__all__ = ["Demonstration", "Shown", "matches", "read_demonstrations"]
