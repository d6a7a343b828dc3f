import numpy as np
import pytest
import torch
from lerobot.configs.policies import PreTrainedConfig
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.factory import get_policy_class, make_policy_config, make_pre_post_processors
from lerobot.policies.utils import prepare_observation_for_inference
from torch.utils._python_dispatch import TorchDispatchMode

from tests.adapters.drafts import TICKS, built, drafted

FOLDER = "outputs/checkpoints/last/pretrained_model"
CAMERA, STATE, TASK = "observation.images.top", "observation.state", "pick up the cube"
ACT = {"dim_model": 16, "n_heads": 2, "dim_feedforward": 16, "n_encoder_layers": 1, "n_vae_encoder_layers": 1}
ACT |= {"chunk_size": 6, "pretrained_backbone_weights": None}
DIFFUSION = {"down_dims": (8, 16), "horizon": 8, "n_action_steps": 3, "num_inference_steps": 3}
DIFFUSION |= {"crop_shape": (32, 40), "diffusion_step_embed_dim": 8, "pretrained_backbone_weights": None}


def statistics(*shape):
    middle, spread = torch.rand(shape), 0.5 + torch.rand(shape)
    return {"mean": middle, "std": spread, "min": middle - spread, "max": middle + spread}


def save(kind, left_out=None, **settings):
    torch.manual_seed(0)
    inputs = {STATE: PolicyFeature(FeatureType.STATE, (5,)), CAMERA: PolicyFeature(FeatureType.VISUAL, (3, 36, 48))}
    outputs = {"action": PolicyFeature(FeatureType.ACTION, (4,))}
    config = make_policy_config(kind, input_features=inputs, output_features=outputs, device="cpu", **settings)
    stats = {STATE: statistics(5), CAMERA: statistics(3, 1, 1), "action": statistics(4), "timestamp": statistics(1)}
    stats.pop(left_out, None)
    for part in (get_policy_class(kind)(config), *make_pre_post_processors(config, dataset_stats=stats)):
        part.save_pretrained(FOLDER)


class Draws(TorchDispatchMode):
    """Notes each standard normal draw."""

    def __enter__(self):
        super().__enter__()
        self.values = []
        return self.values

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if torch.Tag.nondeterministic_seeded in operator.tags and operator.__name__.startswith(("randn", "normal")):
            self.values.append(result.numpy().copy())
        return result


def assert_matches(manager, **language):
    config = PreTrainedConfig.from_pretrained(FOLDER)
    policy, rng = get_policy_class(config.type).from_pretrained(FOLDER).float(), np.random.default_rng(0)
    before, after = make_pre_post_processors(config, FOLDER)
    for tick in range(TICKS):
        frame = {STATE: rng.standard_normal(5, "float32"), CAMERA: rng.integers(256, size=(36, 48, 3), dtype="uint8")}
        inputs = {"policy/state": frame[STATE].copy(), "policy/images_top": frame[CAMERA].copy(), **language}
        with Draws() as draws:
            expected = after(policy.select_action(before(prepare_observation_for_inference(frame, "cpu", TASK))))
        action = manager.run_policy(inputs | dict(zip(manager.noise_inputs, draws, strict=bool(draws))))[
            "policy/action"
        ]
        np.testing.assert_allclose(action, expected, rtol=1e-3, atol=1e-4, err_msg=f"tick {tick}")


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("act", ACT | {"n_action_steps": 4}),
        ("act", ACT | {"n_action_steps": 1, "temporal_ensemble_coeff": 0.01}),
        ("diffusion", DIFFUSION | {"noise_scheduler_type": "DDPM"}),
        ("diffusion", DIFFUSION | {"noise_scheduler_type": "DDIM"}),
    ],
    ids=["act-queue", "act-ensemble", "ddpm", "ddim"],
)
def test_a_training_run(project, kind, settings):
    save(kind, **settings)
    assert_matches(built(drafted(project, "outputs")))


def small_vlm(folder):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import (
        PreTrainedTokenizerFast,
        SmolVLMConfig,
        SmolVLMImageProcessor,
        SmolVLMProcessor,
        SmolVLMVideoProcessor,
    )

    special = {"fake_image_token": "<fake>", "image_token": "<image>", "global_image_token": "<global>"}
    words = Tokenizer(models.WordLevel({word: at for at, word in enumerate(["<pad>", *TASK.split()])}, "<pad>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", extra_special_tokens=special)
    SmolVLMProcessor(SmolVLMImageProcessor(), tokenizer, SmolVLMVideoProcessor()).save_pretrained(folder)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = {"model_type": "llama", "vocab_size": 16, "num_key_value_heads": 1, "head_dim": 16, "dtype": "bfloat16"}
    vision = {"image_size": 32, "patch_size": 8}
    SmolVLMConfig(text_config=sizes | text, vision_config=sizes | vision, pad_token_id=0).save_pretrained(folder)
    return tokenizer


def test_smolvla_takes_token_ids(project):
    tokenizer = small_vlm("vlm")
    small = {"chunk_size": 6, "n_action_steps": 4, "num_steps": 2, "num_vlm_layers": 2, "tokenizer_max_length": 8}
    save("smolvla", vlm_model_name="vlm", resize_imgs_with_padding=(32, 32), **small)
    tokens = tokenizer(TASK + "\n", padding="max_length", max_length=8, return_tensors="np")
    language = {"policy/language_tokens": tokens.input_ids[0], "policy/language_mask": tokens.attention_mask[0] == 1}
    assert_matches(built(drafted(project, FOLDER)), **language)


def test_statistics_that_are_missing_are_named(project):
    save("act", left_out=STATE, **ACT, n_action_steps=4)
    drafted(project, FOLDER, todo=["unnormalised"]).edit("leapp.yaml", f"[{STATE}]", "[]")
    assert f"has no statistics for {STATE}" in project.build(status=1).stderr
