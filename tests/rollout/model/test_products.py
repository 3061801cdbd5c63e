import pytest
import torch
from torch.testing import assert_close

from rollout.model import products


@pytest.mark.parametrize("shape", [(7, 5), (2, 3, 5), (1, 5)])
@pytest.mark.parametrize("trained", [(True, True, True), (True, False, False), (False, True, False)])
def test_values_and_gradients_are_torchs_own(monkeypatch, shape, trained):
    monkeypatch.setattr(products, "WORTH_IT", 0)
    monkeypatch.setattr(products, "HAS_ONEDNN", torch.backends.cpu.get_cpu_capability().startswith("AVX"))
    generator = torch.Generator().manual_seed(0)
    rows, weight, bias = (torch.randn(*size, generator=generator) for size in (shape, (5, 4), (4,)))
    given = [each.requires_grad_(own) for each, own in zip((rows, weight.T, bias), trained, strict=True)]
    ours, theirs = products.linear(*given), torch.nn.functional.linear(*given)
    assert_close(ours, theirs)
    wanted = [each for each in given if each.requires_grad]
    for loss in (torch.sum, lambda values: values.sin().sum()):
        assert_close(*(torch.autograd.grad(loss(each), wanted, retain_graph=True) for each in (ours, theirs)))
