"""What names mean. Each row is a role and a pattern; a name is matched whole, in lower case, without underscores."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache

_COUNT = "(n|num|nb|no|noof|numberof|numof|total)?"
_SIZE = "(size|dim|dims|dimension|dimensions|dimensionality|width|features|units|channels|len|length)"
_SIDE = "(src|source|tgt|trg|target|enc|encoder|dec|decoder|input|output|in|out)?"
_EMBED = "(emb|embd|embed|embeds|embedding|embeddings|model|wordvec)"

# Arguments of constructors, fields of configs, and globals. The first row that matches wins.
SETTINGS = {
    "active_experts": f"{_COUNT}(experts?pertok(en)?s?|(active|activated|selected)experts?|moetopk|topkexperts?)",
    "experts": f"{_COUNT}(local|routed|moe)?expert(s|os|en)?",
    "expert_groups": f"{_COUNT}(expert|limited)groups?|topkgroups?|ngroup",
    "capacity": ".*capacityfactor(train|eval)?",
    "divisor": "nrep|(gqa|kv)(ratio|repeats?|groupsize)|(num|n)?(queries|heads|qheads)per(kv|group)(heads?)?",
    "patch": "patch(size|len|length|width|height|res)?",
    "patches": f"{_COUNT}patches",
    "image": "(img|image)(size|res|resolution|width|height|dim)",
    "kv_heads": f"{_COUNT}(kv|keyvalue|local)(heads?|groups?)|{_COUNT}(query|kv)?groups|{_COUNT}heads?kv",
    "heads": f"{_COUNT}(q|query|attn|att|attention|multi)?(heads?|cabe[zc]as|tetes|koepfe)(count|num|number)?|nh",
    "head_size": f"(attn|attention)?head{_SIZE}|(d|dim|size|dimper|sizeper)head|d(k|v|q|kv|qk|key|value)|hs|n[kv]",
    "layers": f"{_COUNT}{_SIDE}(hidden|transformer|attn)?(layer|block|blk)s(count|num|{_SIDE})"
    f"|(n|num){_SIDE}(layer|block)|(layer|block)(count|num)|depth|nl|nx|(n|num)(encoders?|decoders?)"
    f"|{_COUNT}(capas|camadas|couches|schichten)",
    "segments": "typevocabsize|(n|num)(segments?|tokentypes?)",
    "vocabulary": f"{_COUNT}d?{_SIDE}(vocab|voc|vocabulary|vocabs)({_SIZE}|num)?{_SIDE}"
    "|(n|num)(tok|tokens?|words?|chars?|embeddings)",
    "window": "(sliding|local|attn|attention)?window(size|len|length)?",
    "context": f"blocksize|bptt|nctx|(n|num|max)?{_SIDE}timesteps|maxsteps"
    f"|(max)?{_SIDE}(seq|sequence|sent|sentence)(len|length|size)"
    f"|{_SIDE}max(seq)?(len|length){_SIDE}|max{_SIDE}(len|length|seq|t|tokens)|(max)?(context|ctx)(len|length|size|window)?"
    "|(max|n|num)(pos|position|positions|positional)(embeddings?|len|encoding)?",
    "hidden": f"(d|dim|n)?(ff|ffn|mlp|feedforward|inner|(moe)?inter(mediate)?|pf)"
    f"(num)?(hid|hidden|hiddens|inner)?{_SIZE}?|hidden(ff|ffn|mlp){_SIZE}?",
    "ratio": "(forward|ff|ffn|mlp)?(hidden|dim)?(expansion|expand|mult|ratio|multiplier)(factor|ratio)?",
    "width": f"(n|d|dim|num)?(token|word)?{_EMBED}{_SIZE}?|(n|num)?(dim|width|features?|channels|size)"
    f"|(d|dim)(in|out|input)|(in|input|feature|query|key|value|ffnnum){_SIZE}|ffnnum(outputs|inputs?)"
    "|normalizedshape|normshape|nin|ninp|nstate",
    # The width, where no other name is; otherwise the feed-forward's.
    "width_or_hidden": f"(n|d|num|dim)?(hid|hidden|hiddens){_SIZE}?|(out|output|attn|attention){_SIZE}|dim[qkv]",
    "dropout": ".*drop(out)?(p|prob|probs|probability|rate|ratio)?[0-9]?|dropprob.*|.*dropout.*",
    "eps": "(?!.*steps).*(eps|epsilon)",
    "causal": "(is|use|apply)?(causal|autoregressive)(mask|attention|attn)?|(use|is)?masked|(use|apply)?mask(future)?",
    "pad": ".*pad(ding)?(token)?(idx|id|index)?",
    "special": ".*(sos|bos|eos|cls|sep|unk|mask)(token)?(idx|id|index)",
    "device": "device",
    "dtype": "(compute|model|param|torch|default)?dtype",
    "bias": ".*bias",
    "layer_id": "(layer|block)(id|idx|index|number)",
    "batch": "(max)?(gen)?batch(size)?",
    "base": "(rope|rotary)?(theta|base)",
    "multiple": "multipleof",
    "scale": "scale|temperature|scalefactor|scaling",
    "classes": "(n|num)(class|classes|labels)|classes",
    "activation": "(hidden)?(activation|act)(fn|func|function|layer)?",
}
# Too short to be trusted as globals, but clear enough as arguments.
SHORT_SETTINGS = {
    "width": "d|c|e",
    "heads": "h",
    "layers": "n|l",
    "vocabulary": "v",
    "context": "t|tmax",
    "dropout": "p",
}
ROTARY_SHARES = "(partial)?(rotary|rope)(pct|percent|percentage|fraction|share)|partialrotaryfactor"
COLOURS = "(in|input|img|image|n|num)?(channels?|chans|colou?rs)"  # in a model over images
CONFIGS = ".*(config|cfg|conf|args|params|hparams|settings|opts?|options|hyperparameters|hp)"

# Arguments of `forward`, and of functions.
ARGUMENTS = {
    "causal": "(is|use|apply)?causal|(use|is)masked|masked|(use|apply)(causal)?mask|autoregressive",
    "mask": ".*mask.*|kpm|valid(lens?|lengths?)|(src|source|key|seq)?(lengths|lens)|allowed|(attn|attention)bias",
    "use_cache": "use(kv)?cache",
    "cache": ".*(cache|caches|past|pastkeyvalues?|pastkvs?)|kv(state)?",
    "offset": "start(pos|position|index|idx)?|(pos|position)?offset|past(len|length)|npast",
    "positions": "(input|token)?(pos|positions?)(ids)?",
    "segments": "(tokentype|segment|seg)s?(ids?|labels?|info)?",
    "targets": "targets?|labels?|y|yb|targetids",
    "query": "x?(q|query|queries)(s|in|input|states|x|seq)?",
    "key": "x?(k|key|keys)(s|in|input|states|x|seq)?",
    "value": "x?(v|value|values)(s|in|input|states|x|seq)?",
    "memory": "memory|mem|context|ctx|x?kv(in|input|src|source|states)?|keyvalue(states)?|encoded|xa"
    "|x?(e|enc|encoder|cross)(out|outs|output|outputs|src|x|states?|hiddenstates)?",
    "source": "(src|source|enc|encoder)(seq|ids|tokens|input|inputs|inputids|x)?|xsrc",
    "target": "(tgt|trg|dec|decoder)(seq|ids|tokens|input|inputs|inputids|in|x)?|xtgt|target(seq|tokens)",
    "tile": "(q|k|kv)?(tile|block|chunk)(size)?(q|k|kv|m|n|r|c)?|b[rcqk]",
    "n_train": "(n|num)(train|labelled|labeled|context|ctx)(rows)?|trainsize|singleevalpos",
    "axis": "axis|dim",
    "training": "(is)?train(ing)?(mode)?",
}
TABLE_ARGUMENTS = "(max)?(seq|sequence)?(len|length)|(token)?(pos|positions?)(ids)?"
LENGTHS = "(?!max).*(len|length)|[tnbs]|(batch|b)(size|sz)?|bs"  # arguments that repeat the input's shape
PADDING_MASKS = ".*(pad|kpm|len|valid).*"
SOURCE_MASKS = ".*(src|source|enc|memory|mem|cross|context).*|(e|kv)mask"
CROSS_MASKS = ".*(memory|mem|cross|decenc|encdec).*|kvmask"

# Classes and functions that must work as the kind that they are named for.
KINDS = {
    "softmax": "(?!log|gumbel).*softmax(fn|func|stable|naive|rows|np|numpy|torch|manual|[0-9])?",
    "rope": "(apply)?(rope|rotary)(pos|position|positional)?(emb|embed|embeddings?|encoding)?",
    "positions": "(sinusoidal|sincos|fixed)?(pos|position|positional|positions)(encoding|encoder|enc|embedding|emb)?s?",
    "norm": "(my|custom|manual|simple)?(layer|rms|rmslayer)?norm(alization|alisation)?(1d)?|ln",
    "feed_forward": ".*(feedforward|feedfoward|feedfwd|ffn|mlp|swiglu|geglu)(net|network|block|layer|module)?|ff",
    "moe": ".*(moe|mixtureofexperts)(layer|block|module)?",
    "multi_head": ".*(multihead|multiheaded|groupedquery|multiquery).*|mha|mhsa|gqa",
    "head": "(single|one|attention|attn|selfattention|causal|masked)head(self)?(attention)?",
    "attention": "(?!get|make|create|build|init).*"
    "(attention|attn|attend|dotproduct)(layer|module|fn|forward|np|numpy|torch|v?[0-9])?|sdpa",
    "decoder_block": "cross.*(block|layer)",
    "block": "(transformer|encoder|decoder|gpt2?|llama|bert|transformerencoder|transformerdecoder)(block|layer)",
    "gpt": ".*(gpt2?|llama)(model|lm|languagemodel)?|.*transformer(lm|languagemodel)",
}
# Functions that use a part, and are none themselves.
CHORES = "(plot|show|visuali|print|draw|test|check|compare|bench|profile|time|demo|run|load|save|count).*"
CAUSAL_MASK_MAKER = "generate_square_subsequent_mask"  # PyTorch's own
NEXT_TOKEN_MODELS = (
    "(?!.*(bert|encoder|masked|classif))(.*(gpt|llama|languagemodel|decoder|causal|bigram|next).*|.*lm(model)?)"
)
CAUSAL_PARTS = "(?!.*(non|cross)).*(causal|maskedself|maskedmulti|maskedhead).*"
# Submodules that a constructor may ask for ready-built, and the kinds that can serve.
SUBMODULES = {
    "multi_head": ".*(attn|attention)(block|layer|module)?",
    "feed_forward": ".*(feedforward|ffn|ff|mlp)(block|layer|module)?",
    "block": "(encoder|decoder)?(layer|block)",
    "norm": "norm",
    "rope": "rope|rotary.*",
    "positions": "pos.*enc.*|pe",
}


def plain(name: str) -> str:
    return name.lower().replace("_", "")


@cache
def matches(pattern: str, name: str) -> bool:
    return re.fullmatch(pattern, plain(name)) is not None


def role_in(table: dict[str, str], name: str) -> str | None:
    return next((role for role, pattern in table.items() if matches(pattern, name)), None)


def setting_role(name: str, among: Iterable[str] = (), short: bool = False) -> str | None:
    """`among` are the names that stand beside it."""
    role = _setting(name, short)
    if role == "width_or_hidden":
        return "hidden" if any(_setting(other, False) == "width" for other in among) else "width"
    return role


def image_role(name: str, among: Iterable[str]) -> str | None:
    """In a model over images, `H` beside `W` is no number of heads, and `C` beside a width is none itself."""
    others = {plain(other) for other in among} - {plain(name)}
    sides = ({"h", "w"}, {"height", "width"})
    if any(plain(name) in pair and others & pair for pair in sides):
        return "image"
    if matches(COLOURS, name) or (plain(name) == "c" and any(_setting(other, True) == "width" for other in others)):
        return "colours"
    return "patch" if name == "P" else None


@cache
def _setting(name: str, short: bool) -> str | None:
    return role_in(SETTINGS, name) or (role_in(SHORT_SETTINGS, name) if short else None)
