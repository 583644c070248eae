"""A check from outside: the references against Hugging Face's models. Needs `pip install -e ".[gpt2]"`."""

import pytest
import torch

transformers = pytest.importorskip("transformers")

SIZES = pytest.mark.parametrize(("width", "heads", "layers"), [(24, 4, 2), (36, 6, 1), (16, 2, 3)])
VOCAB, CONTEXT = 13, 9
NO_SPECIAL_TOKENS = {"bos_token_id": None, "eos_token_id": None, "pad_token_id": None}


def renamed(model, names):
    """Our weights under their names."""
    weights = {}
    for key, tensor in model.state_dict().items():
        for ours, theirs in {**names, "gain": "weight"}.items():
            key = key.replace(ours, theirs)
        weights[key] = tensor
    return weights


@SIZES
def test_gpt_matches_gpt2(ref, randomised, same, width, heads, layers):
    ours = randomised(ref.GPT(VOCAB, CONTEXT, width, heads, layers))
    config = transformers.GPT2Config(
        vocab_size=VOCAB, n_positions=CONTEXT, n_embd=width, n_head=heads, n_layer=layers, **NO_SPECIAL_TOKENS
    )
    theirs = transformers.GPT2LMHeadModel(config).eval()
    names = {
        "token_embedding": "transformer.wte",
        "position_embedding": "transformer.wpe",
        "final_norm": "transformer.ln_f",
        "blocks": "transformer.h",
        "norm": "ln_",
        "attention.out": "attn.c_proj",
        "feed_forward.up": "mlp.c_fc",
        "feed_forward.down": "mlp.c_proj",
        "head": "lm_head",
    }
    weights = renamed(ours, names)
    for key in [key for key in weights if "query" in key]:
        parts = [weights.pop(key.replace("query", role)) for role in ("query", "key", "value")]
        weights[key.replace("attention.query", "attn.c_attn")] = torch.cat(parts)
    theirs.load_state_dict({key: tensor.t() if ".c_" in key else tensor for key, tensor in weights.items()})
    tokens = torch.randint(VOCAB, (2, 7))
    same(ours(tokens), theirs(tokens).logits)


@SIZES
@pytest.mark.parametrize(("family", "window"), [("Llama", None), ("Mistral", 3)])
def test_llama_matches_llama_and_with_a_window_mistral(ref, randomised, same, width, heads, layers, family, window):
    ours = randomised(ref.Llama(VOCAB, width, heads, heads // 2, layers, window))
    config = getattr(transformers, f"{family}Config")(
        vocab_size=VOCAB,
        hidden_size=width,
        intermediate_size=8 * width // 3,
        num_attention_heads=heads,
        num_key_value_heads=heads // 2,
        num_hidden_layers=layers,
        rms_norm_eps=1e-5,
        sliding_window=window,
        **NO_SPECIAL_TOKENS,
    )
    theirs = getattr(transformers, f"{family}ForCausalLM")(config).eval()
    names = {
        "token_embedding": "model.embed_tokens",
        "final_norm": "model.norm",
        "blocks": "model.layers",
        "norm1": "input_layernorm",
        "norm2": "post_attention_layernorm",
        **{f"attention.{role}": f"self_attn.{role[0]}_proj" for role in ("query", "key", "value", "out")},
        **{f"feed_forward.{role}": f"mlp.{role}_proj" for role in ("gate", "up", "down")},
        "head": "lm_head",
    }
    theirs.load_state_dict(renamed(ours, names))
    tokens = torch.randint(VOCAB, (2, 7))
    same(ours(tokens), theirs(tokens).logits, 1e-5)  # their norms and angles drop to float32


@SIZES
def test_encoder_matches_bert(ref, randomised, same, width, heads, layers):
    ours = randomised(ref.BertEncoder(VOCAB, CONTEXT, width, heads, layers))
    config = transformers.BertConfig(
        vocab_size=VOCAB,
        max_position_embeddings=CONTEXT,
        hidden_size=width,
        intermediate_size=4 * width,
        num_attention_heads=heads,
        num_hidden_layers=layers,
        hidden_act="gelu_new",
        layer_norm_eps=1e-5,
    )
    theirs = transformers.BertModel(config, add_pooling_layer=False).eval()
    names = {
        "token_embedding": "embeddings.word_embeddings",
        "position_embedding": "embeddings.position_embeddings",
        "embedding_norm": "embeddings.LayerNorm",
        "blocks": "encoder.layer",
        "attention.out": "attention.output.dense",
        **{f"attention.{role}": f"attention.self.{role}" for role in ("query", "key", "value")},
        "norm1": "attention.output.LayerNorm",
        "feed_forward.up": "intermediate.dense",
        "feed_forward.down": "output.dense",
        "norm2": "output.LayerNorm",
    }
    no_segments = {"embeddings.token_type_embeddings.weight": torch.zeros(2, width)}
    theirs.load_state_dict(renamed(ours, names) | no_segments)
    tokens, real = torch.randint(VOCAB, (2, 7)), torch.arange(7) < torch.tensor([[7], [4]])
    same(ours(tokens, real), theirs(tokens, attention_mask=real.long()).last_hidden_state)
