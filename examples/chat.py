"""Chats in a terminal, without PyTorch. It needs the packages tokenizers and jinja2.

python examples/export_smollm2.py chat.tsg
python examples/chat.py chat.tsg --precision int8
"""

import argparse
import json
from pathlib import Path
from typing import Any

from jinja2.sandbox import SandboxedEnvironment
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import tilestitch


class Chat:
    def __init__(self, generator: tilestitch.Generator, folder: Path) -> None:
        self._generator = generator
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        settings = json.loads((folder / "tokenizer_config.json").read_text())
        self._template = SandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(
            (folder / "chat_template.jinja").read_text(),
            {name: it for name, it in settings.items() if name.endswith("_token")},
        )
        self.forget()

    def forget(self) -> None:
        self._messages: list[dict[str, str]] = []
        self._conversation = self._generator.conversation()
        self._said = ""  # The text that the conversation holds.

    def answer(self, question: str, **options: Any) -> None:
        self._messages.append({"role": "user", "content": question})
        text = self._template.render(messages=self._messages, add_generation_prompt=True)
        if not text.startswith(self._said):  # Some templates rewrite earlier turns.
            self._conversation, self._said = self._generator.conversation(), ""
        prompt = self._tokenizer.encode(text[len(self._said) :], add_special_tokens=False).ids
        reply, stream = [], DecodeStream(skip_special_tokens=True)
        for (token,) in self._conversation.generate([prompt], **options):
            assert token is not None
            reply.append(token)
            print(stream.step(self._tokenizer, token) or "", end="", flush=True)
        print()
        self._messages.append({"role": "assistant", "content": self._tokenizer.decode(reply)})
        self._said = text + self._tokenizer.decode(reply, skip_special_tokens=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--tokenizer", type=Path, help="its folder, if not beside the model")
    parser.add_argument("--precision")
    parser.add_argument("--temperature", type=float, default=0.3)
    parser.add_argument("--max-new-tokens", type=int, default=512)
    given = parser.parse_args()
    generator = tilestitch.load_generator(given.path, precision=given.precision)
    chat = Chat(generator, given.tokenizer or given.path.with_suffix(".tokenizer"))
    while True:
        try:
            chat.answer(
                input("> "), temperature=given.temperature, max_new_tokens=given.max_new_tokens
            )
        except tilestitch.UserError as error:
            print(f"\n{error}\nThe chat begins anew.")
            chat.forget()
        except (EOFError, KeyboardInterrupt):
            print()
            return


if __name__ == "__main__":
    main()
