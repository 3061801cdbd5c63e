"""A chat model in the role of the user."""

from typing import Any

from prm.llm import prompts
from prm.llm.endpoint import Endpoint, as_data, read_options
from prm.protocol import JudgeError


class ChatUser:
    def __init__(self, **options: Any) -> None:
        self.options = read_options(options, "An llm user", ("rewards", "structured", "cache", "max_pixels"))
        self._endpoint = Endpoint(self.options)

    def __call__(self, instruction: str, unsaid: str, question: str) -> str:
        data = as_data({"task": instruction, "your_preferences": unsaid, "question": question})
        chat = [{"role": "system", "content": self.options.prompt or prompts.USER}, {"role": "user", "content": data}]
        if not (answer := self._endpoint.say(chat).rpartition("</think>")[2].strip()):
            raise JudgeError("the reply is empty. Use another model, or raise max_tokens")
        return answer
