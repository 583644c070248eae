"""The pieces of source that composer.py puts together. Each table maps an option to its text."""

SIZES = {"width": 32, "heads": 4, "context": 16, "groups": 2, "window": 4, "vocab": 65, "layers": 2}
# What those sizes are called, and then the three classes.
VOCABULARIES = {
    "nano": "n_embd n_head block_size n_kv_head window vocab_size n_layer SelfAttention Block GPT",
    "paper": "d_model num_heads max_len num_kv_heads window_size vocab num_layers "
    "MultiHeadAttention DecoderLayer LanguageModel",
    "hub": "hidden_size num_attention_heads max_position_embeddings num_key_value_heads sliding_window "
    "vocab_size num_hidden_layers Attn Layer TinyLM",
    "plain": "dim heads context_length kv_heads window n_vocab depth Mixer Stage NextTokenNet",
}
# What a constructor takes, and how it then reads a size.
CONFIGS = {
    "arguments": ("{}", "{}"),
    "dataclass": ("cfg", "cfg.{}"),
    "dict": ("cfg", "cfg['{}']"),
    "globals": ("", "{}"),
}
PROJECTIONS = {
    "separate": (
        "self.wq, self.wk, self.wv = (nn.Linear($width, $width, bias=$bias) for _ in range(3))",
        "q, k, v = self.wq(x), self.wk(x), self.wv(x)",
    ),
    "fused": ("self.qkv = nn.Linear($width, 3 * $width, bias=$bias)", "q, k, v = self.qkv(x).chunk(3, dim=-1)"),
    "reordered": ("self.vqk = nn.Linear($width, 3 * $width, bias=$bias)", "v, q, k = self.vqk(x).split(C, dim=2)"),
    "interleaved": (
        "self.qkv = nn.Linear($width, 3 * $width, bias=$bias)",
        "q, k, v = (t.reshape(B, T, C) for t in self.qkv(x).view(B, T, H, 3, D).unbind(3))",
    ),
    "matrices": ("self.w = nn.Parameter(torch.randn(3, $width, $width) * 0.02)", "q, k, v = (x @ w for w in self.w)"),
    "per head": (
        "self.each = nn.ModuleList(nn.Linear($width, 3 * ($width // $heads), bias=$bias) for _ in range($heads))",
        "q, k, v = (torch.cat(ts, -1) for ts in zip(*(head(x).chunk(3, -1) for head in self.each)))",
    ),
    "grouped": (
        "self.wq = nn.Linear($width, $width, bias=$bias)\n"
        "self.wk, self.wv = (nn.Linear($width, $groups * ($width // $heads), bias=$bias) for _ in range(2))",
        "q, k, v = self.wq(x), self.wk(x), self.wv(x)",
    ),
    "grouped and fused": (
        "self.kv_width = $groups * ($width // $heads)\n"
        "self.qkv = nn.Linear($width, $width + 2 * self.kv_width, bias=$bias)",
        "q, k, v = self.qkv(x).split([C, self.kv_width, self.kv_width], -1)",
    ),
    "one key": (
        "self.wq, self.wkv = nn.Linear($width, $width, bias=$bias), nn.Linear($width, 2 * ($width // $heads))",
        "q, (k, v) = self.wq(x), self.wkv(x).chunk(2, -1)",
    ),
    "latent": (
        "self.wq, self.down = nn.Linear($width, $width, bias=$bias), nn.Linear($width, 10, bias=$bias)\n"
        "self.between, self.up = nn.RMSNorm(10), nn.Linear(10, 2 * $width, bias=False)",
        "q, (k, v) = self.wq(x), self.up(self.between(self.down(x))).chunk(2, -1)",
    ),
    "LoRA": (
        "self.wq, self.wk, self.wv = (nn.Linear($width, $width, bias=$bias) for _ in range(3))\n"
        "self.lora_a = nn.Parameter(torch.randn(2, $width, 3) * 0.02)\n"
        "self.lora_b = nn.Parameter(torch.zeros(2, 3, $width))",
        "dq, dv = (2.0 * (x @ a @ b) for a, b in zip(self.lora_a, self.lora_b))\n"
        "q, k, v = self.wq(x) + dq, self.wk(x), self.wv(x) + dv",
    ),
}
SHARED_KEYS = ("grouped", "grouped and fused", "one key")
REPEATS = {
    "interleave": "k, v = (t.repeat_interleave(H // t.shape[1], dim=1) for t in (k, v))",
    "expand": "k, v = (t[:, :, None].expand(-1, -1, H // t.shape[1], -1, -1).flatten(1, 2) for t in (k, v))",
}
# What is built, what is done before the heads are split, and what after.
QK_NORMS = {
    "none": ("", "", ""),
    "rms": ("self.qn, self.kn = (nn.RMSNorm($width // $heads) for _ in range(2))", "", "q, k = self.qn(q), self.kn(k)"),
    "no gain": ("", "", "q, k = F.rms_norm(q, (D,)), F.rms_norm(k, (D,))"),
    "over all heads": ("", "q, k = (F.layer_norm(t, t.shape[-1:]) for t in (q, k))", ""),
    "clipped": ("", "q, k, v = (t.clamp(-8, 8) for t in (q, k, v))", ""),
}
# The share of a head that turns, and how fast each pair of it does.
SPANS = {"whole": "R = D", "partial": "R = D // 4 * 2"}
FREQUENCIES = {
    "plain": "",
    "interpolated": "f = f / 4",
    "by wavelength": "f = torch.where(2 * math.pi / f > 32, f / 8, f)",
    "ramped": "ramp = torch.linspace(0, 1, R // 2)\nf = f * (1 - ramp) + f / 4 * ramp",
}
TURNS = {
    "neighbours": "torch.stack([u[..., ::2] * a.cos() - u[..., 1::2] * a.sin(),"
    " u[..., ::2] * a.sin() + u[..., 1::2] * a.cos()], -1).flatten(-2)",
    "halves": "u * a.cos().repeat(1, 2) + torch.cat([-u[..., R // 2 :], u[..., : R // 2]], -1) * a.sin().repeat(1, 2)",
    "complex": "torch.view_as_real(torch.complex(u[..., ::2], u[..., 1::2]) * torch.polar(torch.ones_like(a), a))"
    ".flatten(-2)",
}
# Latent attention turns a few extra channels, whose key serves every head.
TURNED_APART = (
    "self.qr, self.kr = nn.Linear($width, 4 * $heads, bias=False), nn.Linear($width, 4, bias=False)",
    "q = torch.cat([self.qr(x).view(B, T, H, 4).transpose(1, 2), q], -1)\n"
    "k = torch.cat([self.kr(x)[:, None].expand(-1, H, -1, -1), k], -1)\nR, D = 4, D + 4",
)
CAPS = {"none": "", "tanh": "s = 30.0 * torch.tanh(s / 30.0)"}
SLOPES = "slopes = 2 ** (-8 * torch.arange(1, H + 1).to(x) / H)[:, None, None]\nplace = torch.arange(T).to(x)\n"
ALIBIS = {
    "ALiBi": SLOPES + "s = s - slopes * (place[:, None] - place).abs()",
    "ALiBi by key": SLOPES + "s = s + slopes * place",
}
FAR = "s = s.masked_fill(torch.ones(T, T, dtype=torch.bool, device=x.device).tril(-{}), $fill)"
WINDOWS = {
    "none": ("", ""),
    "setting": ("self.window = $window", FAR.format("self.window")),
    "fixed": ("", FAR.format(4)),
}
GATES = {"none": ("", ""), "sigmoid": ("self.gate = nn.Linear($width, $width)", "y = y * self.gate(x).sigmoid()")}
SCORES = {
    "divided": "s = q @ k.transpose(-2, -1) / $scale",
    "on queries": "s = torch.matmul(q / $scale, k.mT)",
    "on both": "s = (q / $scale ** 0.5) @ (k / $scale ** 0.5).permute(0, 1, 3, 2)",
    "einsum": "s = torch.einsum('bhid,bhjd->bhij', q, k) * (1 / $scale)",
    "fused": "s = q.new_zeros(T, T)",  # what is then done to it makes the mask of the fused call
}
MASKS = {
    "buffer": ("self.register_buffer('seen', torch.ones($context, $context).tril($reach))",
               "s = s.masked_fill(self.seen[:T, :T] == 0, $fill)"),
    "upper": ("", "s = s.masked_fill(torch.ones(T, T, dtype=torch.bool, device=x.device).triu($reach + 1), $fill)"),
    "compared": ("", "at = torch.arange(T, device=x.device)\ns = torch.where(at[:, None] + $reach >= at, s, $fill)"),
    "added": ("", "s = s + s.new_full((T, T), $fill).triu($reach + 1)"),
}  # fmt: skip
SOFTMAXES = {
    "library": "w = F.softmax(s, dim=$axis)",
    "by hand": "e = (s - s.max($axis, keepdim=True).values).exp()\nw = e / e.sum($axis, keepdim=True)",
    "logs": "w = torch.exp(s - s.logsumexp($axis, keepdim=True))",
    "sink": "w = torch.cat([s, self.sinks[:, None, None].expand(B, H, T, 1)], -1).softmax($axis)[..., :-1]",
}
OWN_NORM = """
class Norm(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.g = nn.Parameter(torch.ones(dim))

    def forward(self, x):
        return self.g * {}
"""
NORMS = {
    "library": ("nn.LayerNorm", ""),
    "library rms": ("nn.RMSNorm", ""),
    "layer": ("Norm", OWN_NORM.format("(x - x.mean(-1, True)) / (x.var(-1, False, True) + 1e-5).sqrt()")),
    "rms": ("Norm", OWN_NORM.format("x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)")),
    "1 + gain": ("Norm", OWN_NORM.format("F.rms_norm(x.float(), x.shape[-1:], eps=1e-6).to(x.dtype)")
                 .replace("self.g *", "(1 + self.g) *").replace("torch.ones", "torch.zeros")),
}  # fmt: skip
ACTIVATIONS = ("F.relu", "F.gelu", "F.silu", "nn.GELU('tanh')", "(lambda h: F.relu(h).square())")
FEED_FORWARDS = {
    "plain": ("", "self.fc2($activation(self.fc1(x)))"),
    "gated": ("self.fc3 = nn.Linear($width, $ratio * $width)", "self.fc2($activation(self.fc1(x)) * self.fc3(x))"),
}
ROUTERS = {
    "softmax last": "gates, picks = self.router(flat).topk(2, -1)\ngates = gates.softmax(-1)",
    "softmax first": "gates, picks = self.router(flat).softmax(-1).topk(2, -1)",
    "sigmoid": "gates, picks = self.router(flat).sigmoid().topk(2, -1)\ngates = gates / gates.sum(-1, keepdim=True)",
}
SPARSE = """for n, expert in enumerate(self.experts):
    rows, slots = torch.where(picks == n)
    out = out.index_add(0, rows, gates[rows, slots, None] * expert(flat[rows]))"""
# What else is built, and how the experts are run.
EXPERTS = {
    "sparse": ("", "out = torch.zeros_like(flat)\n" + SPARSE),
    "shared": ("self.shared = {}", "out = self.shared(flat)\n" + SPARSE),
    "dense": (
        "",
        "shares = gates.new_zeros(len(flat), 3).scatter(1, picks, gates)\n"
        "out = (torch.stack([expert(flat) for expert in self.experts], -1) * shares[:, None]).sum(-1)",
    ),
}
PLACEMENTS = {
    "pre": "h = ${first}self.mix(self.n1(x))\nreturn $second + self.ff(self.n2(h))",
    "post": "h = self.n1(${first}self.mix(x))\nreturn self.n2($second + self.ff(h))",
    "branch": "h = ${first}self.n1(self.mix(x))\nreturn $second + self.n2(self.ff(h))",
    "parallel": "return x + self.mix(self.n1(x)) + self.ff(self.n2(x))",
    "parallel, one norm": "h = self.n1(x)\nreturn x + self.mix(h) + self.ff(h)",
    "sandwich": "h = ${first}self.n3(self.mix(self.n1(x)))\nreturn $second + self.n4(self.ff(self.n2(h)))",
}
ANGLES = "torch.arange({0})[:, None] * 1000.0 ** (-torch.arange(0, {1}, 2) / {1})"
POSITIONS = {
    "learned": ("self.pos = nn.Embedding($context, $width)", " + self.pos(torch.arange(T, device=ids.device))"),
    "table": ("self.pos = nn.Parameter(torch.zeros(1, $context, $width))", " + self.pos[:, :T]"),
    "sinusoidal": (
        f"a = {ANGLES.format('$context', '$width')}\nself.register_buffer('pos', torch.cat([a.sin(), a.cos()], 1))",
        " + self.pos[:T]",
    ),
    "rotary": ("", ""),
    "none": ("", ""),
    **dict.fromkeys(ALIBIS, ("", "")),
}
