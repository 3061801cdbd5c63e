"""Solves a MiniWoB++ page with an export, merged or not, in plain transformers and PEFT.

python examples/solve_page.py EXPORT [TASK] [SEED]
"""

import json
import sys
from contextlib import closing
from pathlib import Path

from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer

from rollout import Candidate, Finish, Screen, State, Task
from rollout.actions import device_calls
from rollout.devices.miniwob import MiniWoB
from rollout.formats.elements import Elements


def main(folder: str, template: str = "login-user", seed: str = "0") -> bool:
    loader = AutoPeftModelForCausalLM if Path(folder, "adapter_config.json").exists() else AutoModelForCausalLM
    model, tokenizer = loader.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    settings = json.loads(Path(folder, "coach.json").read_text())
    format = Elements(**settings["format"]["args"])

    def reply(state: State) -> Candidate:
        chat = [{"role": message.role, "content": message.parts[0]} for message in format.messages(state)]
        prompt = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, enable_thinking=False, return_tensors="pt"
        )
        tokens = model.generate(**prompt, max_new_tokens=settings["max_tokens"], do_sample=False)
        text = tokenizer.decode(tokens[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True)
        try:
            return Candidate(text, format.parse(text, *state.screen.size, elements=state.elements))
        except ValueError:
            return Candidate(text, None)

    with closing(MiniWoB()) as page:
        page.show_elements(True)
        seen = page.reset(Task(template, int(seed)))
        state = State(seen.instruction, Screen.of(seen.screenshot), elements=tuple(seen.elements))
        print(state.instruction)
        for _ in range(8):
            chosen = reply(state)
            print(" ", chosen.text)
            for call in device_calls(chosen.action) if chosen.action else ():
                seen = page.step(call)
            if seen.done or isinstance(chosen.action, Finish):
                break
            state = state.after(chosen, seen.instruction, Screen.of(seen.screenshot), seen.elements)
        solved = page.judge().success
    print("Solved." if solved else "Not solved.")
    return solved


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]) if 1 < len(sys.argv) < 5 else __doc__)
