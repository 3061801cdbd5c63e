import pytest
import transformers as hf
from helpers import phone_state, train
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from rollout import Finish, InputError, Type
from rollout.devices.base import Move

TYPED = ["Zoë O'Neil", "Bob", "7:30", "a  b_c", "東京 🙂"]


@pytest.fixture(scope="module")
def tokenizer(untrained):
    return hf.AutoTokenizer.from_pretrained(untrained["untrained-qwen3-vl"])


@given(st.text())
def test_a_new_tiny_model_spells_any_text(tokenizer, text):
    assert tokenizer.decode(tokenizer.encode(text)) == text


def test_a_known_word_is_one_token_and_the_same_wherever_it_stands(tokenizer):
    ids = tokenizer.encode("cart tap x50 y92 cart")
    assert len(ids) == 5 and ids[0] == ids[-1]


@pytest.mark.parametrize("text", TYPED)
def test_a_demonstration_is_typed_exactly_or_refused_by_name(make_agent, text):
    state = phone_state()
    new, old = (make_agent(model=name).backbone for name in ("untrained-qwen3-vl", "tiny-phone"))
    for action in (Type(text), Finish(text)):
        reply = new.write_reply(Move("", action), state)
        new.check_spelling(reply, state)
        assert new.read_reply(reply.tokens, state).action == action
        with pytest.raises(InputError, match="cannot spell") as refusal:
            old.check_spelling(old.write_reply(Move("", action), state), state)
        assert repr(text) in str(refusal.value) and state.instruction in str(refusal.value)
    old.check_spelling(old.write_reply(Move("Capitals Here", Type("milk")), state), state)


def test_training_on_a_file_stops_at_text_that_the_model_cannot_spell(tmp_path):
    Image.new("RGB", (96, 224)).save(tmp_path / "a.png")
    for name in ("train", "test"):
        (tmp_path / f"{name}.csv").write_text("instruction,image,action\nGreet,a.png,type Bob\n")
    files = (f"data.train={tmp_path}/train.csv", f"data.test={tmp_path}/test.csv")
    with pytest.raises(InputError, match=r"cannot spell 'Bob'.*'Greet'.*makes it 'bob'"):
        train(tmp_path / "run", "algorithm.name=offline-sft", "prm.name=none", *files)
