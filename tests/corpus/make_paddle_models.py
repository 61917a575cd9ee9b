"""Export small models of vision, OCR, detection, speech and language (needs paddlepaddle 3.3).

    python make_paddle_models.py [CASE ...]

Writes paddle/<case>/ beside this file. Expected outputs come from reloading the export.
"""

import math
import sys

import paddle
import paddle.nn.functional as F
from make_paddle_ops import main, weight
from paddle import nn
from paddle.vision.models import mobilenetv3
from paddle_cases import (
    CORPUS,
    case,
    conv_bn,
    encoder,
    floats,
    heads,
    image,
    ints,
    merge_heads,
    padded,
)

IMAGE = [image("image", "b", 3, "h", "w")]


@case(CORPUS, "vision_shufflenet", IMAGE, "bhw", [(2, 24, 24), (1, 1, 1), (1, 19, 33)])
def shufflenet():
    return nn.Sequential(
        conv_bn(3, 8, 3, 2, nn.Hardswish), nn.MaxPool2D(3, 2, 1), nn.Conv2D(8, 16, 1, groups=2), nn.ChannelShuffle(2),
        nn.Conv2D(16, 16, 3, 2, 1, groups=16), nn.SELU(), mobilenetv3.SqueezeExcitation(16, 4, scale_activation=nn.Hardsigmoid),
        nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(16, 5), nn.Softmax())


@case(CORPUS, "vision_transformer", IMAGE, "bhw", [(2, 16, 16), (1, 4, 4), (1, 13, 22)])
class VisionTransformer(nn.Layer):
    def __init__(self):
        super().__init__()
        self.patches, self.token, self.places = nn.Conv2D(3, 16, 4, 4), weight(self, 1, 1, 16), weight(self, 1, 16, 3, 3)
        self.encoder, self.head = encoder(16, 1, activation="gelu", normalize_before=True), nn.Linear(16, 5)

    def forward(self, image):
        x = self.patches(image)
        x = x + F.interpolate(self.places, paddle.shape(x)[2:], mode="bilinear")
        token = self.token.expand([paddle.shape(x)[0], -1, -1])
        return self.head(self.encoder(paddle.concat([token, x.flatten(2).transpose([0, 2, 1])], 1))[:, 0])


@case(CORPUS, "vision_swin", [floats("x", "b", "h", "w", 8)], "bhw", [(2, 8, 8), (1, 1, 1), (1, 5, 10)])
class ShiftedWindows(nn.Layer):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.bias, self.merge = nn.LayerNorm(8), nn.Linear(8, 24), weight(self, 49, 2), nn.Linear(32, 8)
        cells = paddle.arange(16) // 4 * 7 + paddle.arange(16) % 4
        self.register_buffer("offsets", (cells[:, None] - cells + 24).flatten())

    def forward(self, x):
        b, h, w, _ = x.shape
        x = F.pad(self.norm(x), [0, (4 - w % 4) % 4, 0, (4 - h % 4) % 4], data_format="NHWC")
        rows, columns = x.shape[1] // 4, x.shape[2] // 4
        y = x.roll([-2, -2], [1, 2]).reshape([b, rows, 4, columns, 4, 8]).transpose([0, 1, 3, 2, 4, 5])
        q, k, v = self.qkv(y.reshape([-1, 16, 8])).reshape([-1, 16, 3, 2, 4]).transpose([2, 0, 3, 1, 4]).unbind(0)
        bias = paddle.index_select(self.bias, self.offsets).reshape([16, 16, 2]).transpose([2, 0, 1])
        y = merge_heads(F.softmax(paddle.matmul(q, k, transpose_y=True) * 0.5 + bias) @ v)
        y = y.reshape([b, rows, columns, 4, 4, 8]).transpose([0, 1, 3, 2, 4, 5]).reshape([b, rows * 4, columns * 4, 8])
        y = x + y.roll([2, 2], [1, 2])
        return y[:, :h, :w], self.merge(paddle.concat([y[:, i::2, j::2] for i in (0, 1) for j in (0, 1)], -1))


@case(CORPUS, "vision_unet", IMAGE, "bhw", [(1, 12, 12), (1, 2, 2), (2, 7, 10)])
class UNet(nn.Layer):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2D(3, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.Silu())
        self.middle = nn.Sequential(nn.MaxPool2D(2), nn.Conv2D(4, 8, 3, padding=2, dilation=2), nn.ELU(), nn.Conv2DTranspose(8, 4, 2, 2))
        self.pyramid, self.out = nn.AdaptiveAvgPool2D(3), nn.Conv2D(12, 3, 1)

    def forward(self, image):
        skip = self.down(image)
        up = self.middle(skip)
        up = F.pad(up, [0, skip.shape[3] - up.shape[3], 0, skip.shape[2] - up.shape[2]])
        context = F.interpolate(self.pyramid(skip), skip.shape[2:], mode="bilinear", align_corners=True)
        logits = self.out(paddle.concat([skip, up, context], 1))
        return logits, logits.argmax(1, dtype="int32")


@case(CORPUS, "vision_super_resolution", IMAGE, "bhw", [(1, 8, 8), (1, 2, 2), (2, 5, 7)])
class SuperResolution(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Pad2D(1, "reflect"), nn.Conv2D(3, 6, 3), nn.InstanceNorm2D(6, epsilon=1e-2), nn.PReLU(6),
            nn.Conv2D(6, 12, 3, padding=1, padding_mode="replicate"), nn.PixelShuffle(2), nn.Tanh())

    def forward(self, image):
        return (self.body(image) + F.interpolate(image, scale_factor=2)).clip(-2, 2)


@case(CORPUS, "ocr_crnn", [image("image", "b", 3, 8, "w")], "bw", [(2, 32), (1, 2), (3, 21)])
class Recogniser(nn.Layer):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(conv_bn(3, 6, 3, (2, 1)), nn.AvgPool2D((4, 2)))
        self.lstm, self.head = nn.LSTM(6, 6, direction="bidirect"), nn.Linear(12, 5)

    def forward(self, image):
        scores = F.softmax(self.head(self.lstm(self.features(image).squeeze(2).transpose([0, 2, 1]))[0]) * 8)
        best = scores.argmax(-1)
        new = (best != 0) & (best != paddle.concat([paddle.zeros_like(best[:, :1]), best[:, :-1]], 1))
        return scores, paddle.masked_select(best, new), new.sum(1)


@case(CORPUS, "ocr_db", IMAGE, "bhw", [(1, 16, 16), (1, 4, 4), (2, 8, 20)])
class TextDetector(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fine, self.coarse, self.side = conv_bn(3, 4, 3, 2, nn.ReLU6), conv_bn(4, 4, 3, 2), nn.Conv2D(4, 4, 1)
        self.head = nn.Sequential(nn.Conv2DTranspose(4, 4, 2, 2), nn.BatchNorm2D(4), nn.ReLU(), nn.Conv2D(4, 2, 1), nn.Sigmoid())

    def forward(self, image):
        fine = self.fine(image)
        maps = self.head(self.side(fine) + F.upsample(self.coarse(fine), scale_factor=2, mode="nearest", align_mode=1))
        return maps, paddle.reciprocal(1 + paddle.exp(-5 * (maps[:, 0] - maps[:, 1])))


@case(CORPUS, "ocr_attention_decoder", [floats("x", "b", "t", 8)], "bt", [(2, 6), (1, 1), (3, 9)])
class AttentionDecoder(nn.Layer):
    def __init__(self):
        super().__init__()
        self.key, self.query, self.score = nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 1)
        self.cell, self.head = nn.GRUCell(14, 8), nn.Linear(8, 6)

    def forward(self, x):
        batch, steps = x.shape[0], x.shape[1] // 2 + 1
        keys, hidden, token = self.key(x), paddle.zeros([batch, 8]), paddle.zeros([batch], "int64")
        logits = paddle.zeros([batch, steps, 6])
        for step in range(steps):
            focus = F.softmax(self.score(paddle.tanh(keys + self.query(hidden).unsqueeze(1))), 1)
            context = paddle.bmm(focus.transpose([0, 2, 1]), x).squeeze(1)
            hidden = self.cell(paddle.concat([context, F.one_hot(token, 6)], 1), hidden)[0]
            logits[:, step] = self.head(hidden)
            token = logits[:, step].argmax(1)
        return logits


@case(CORPUS, "detection_yolo", IMAGE, "bhw", [(2, 16, 16), (1, 8, 6), (1, 11, 23)])
class Yolo(nn.Layer):
    def __init__(self):
        super().__init__()
        self.stem, self.mix, self.head = conv_bn(3, 4, 3, 2, nn.Mish), conv_bn(8, 8, 1, 1, nn.LeakyReLU), nn.Conv2D(8, 7, 1)

    def forward(self, image):
        x = self.stem(image)
        x = self.head(self.mix(paddle.concat([x, F.max_pool2d(x, 5, 1, 2)], 1)))
        rows, columns = paddle.meshgrid(*[paddle.arange(n, dtype="float32") for n in x.shape[2:]])
        centre, extent, scores = paddle.split(x.flatten(2).transpose([0, 2, 1]), [2, 2, 3], -1)
        centre = F.sigmoid(centre) + paddle.stack([columns, rows], -1).reshape([1, -1, 2])
        boxes = paddle.concat([centre - extent.exp() / 2, centre + extent.exp() / 2], -1)
        best, places = paddle.topk(F.sigmoid(scores).flatten(1), 10)
        owners = paddle.arange(paddle.shape(x)[0]).unsqueeze(1).tile([1, 10])
        return best, places % 3, paddle.gather_nd(boxes, paddle.stack([owners, places // 3], -1))


@case(CORPUS, "detection_nms", [floats("raw", "n", 4), floats("scores", "n")], "n", [(24,), (1,), (41,)])
class Suppression(nn.Layer):
    def forward(self, raw, scores):
        boxes = paddle.concat([raw[:, :2], raw[:, :2] + raw[:, 2:].abs() + 1], 1)
        area = (boxes[:, 2:] - boxes[:, :2]).prod(1)
        order, kept = paddle.argsort(scores, descending=True), paddle.zeros([0], "int64")
        while paddle.shape(order)[0] > 0:
            top, others = paddle.gather(boxes, order[:1]), paddle.gather(boxes, order)
            shared = (paddle.minimum(top[:, 2:], others[:, 2:]) - paddle.maximum(top[:, :2], others[:, :2])).clip(0).prod(1)
            overlap = shared / (paddle.gather(area, order) + paddle.gather(area, order[:1]) - shared)
            kept = paddle.concat([kept, order[:1]])
            order = paddle.masked_select(order, overlap < 0.2)
        return kept, paddle.gather(boxes, kept)


@case(CORPUS, "detection_detr", [floats("x", "b", 8, "h", "w")], "bhw", [(2, 4, 4), (1, 1, 1), (1, 3, 7)])
class Detr(nn.Layer):
    def __init__(self):
        super().__init__()
        self.queries, self.decoder, self.box = nn.Embedding(3, 8), nn.TransformerDecoderLayer(8, 2, 16), nn.Linear(8, 4)

    def forward(self, x):
        seen, rates = paddle.ones_like(x[:, 0]), 100 ** (paddle.arange(2).astype("float32") / 2)
        angles = [(seen.cumsum(axis) / seen.sum(axis, keepdim=True) * math.pi).unsqueeze(-1) / rates for axis in (1, 2)]
        places = paddle.concat([paddle.stack([a.sin(), a.cos()], 4).flatten(3) for a in angles], 3)
        memory = (x.transpose([0, 2, 3, 1]) + places).flatten(1, 2)
        return F.sigmoid(self.box(self.decoder(self.queries.weight.unsqueeze(0).tile([x.shape[0], 1, 1]), memory)))


@case(CORPUS, "speech_conformer", [floats("x", "b", "t", 8), ints("raw", "b", high=100)], "bt", [(2, 16), (1, 3), (3, 23)])
class Conformer(nn.Layer):
    def __init__(self):
        super().__init__()
        self.subsample, self.qkv, self.position = nn.Conv1D(8, 8, 3, 2, data_format="NLC"), nn.Linear(8, 24), nn.Linear(8, 8)
        self.gate, self.norm = nn.Linear(8, 16), nn.LayerNorm(8)
        self.local = nn.Sequential(nn.Conv1D(8, 8, 5, padding=2, groups=8), nn.BatchNorm1D(8), nn.Swish())

    def forward(self, x, raw):
        x = self.subsample(x)
        b, t = x.shape[:2]
        angle = paddle.arange(t, dtype="float32").unsqueeze(1) * paddle.exp(-paddle.linspace(0, 3, 4))
        position = heads(self.position(paddle.concat([angle.sin(), angle.cos()], 1)).unsqueeze(0), 2)
        q, k, v = [heads(part, 2) for part in self.qkv(x).chunk(3, -1)]
        relative = F.pad(paddle.matmul(q, position, transpose_y=True), [1, 0, 0, 0])
        relative = relative.reshape([b, 2, t + 1, t])[:, :, 1:]
        padding = (paddle.arange(t) > (raw % t).unsqueeze(1)).unsqueeze([1, 2])
        scores = (paddle.einsum("bhqd,bhkd->bhqk", q, k) + relative).masked_fill(padding, -float("inf"))
        x = x + merge_heads(F.softmax(scores / 2) @ v)
        return F.log_softmax(self.norm(x + self.local(F.glu(self.gate(x)).transpose([0, 2, 1])).transpose([0, 2, 1])))


@case(CORPUS, "speech_deepspeech", [floats("wave", "b", "t")], "bt", [(2, 96), (1, 16), (3, 131)])
class DeepSpeech(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fourier, self.conv = nn.Conv1D(1, 12, 16, 8, bias_attr=False), nn.Conv2D(1, 2, 3, 2, 1)
        self.gru, self.head = nn.GRU(6, 6, 2), nn.Linear(6, 5)

    def forward(self, wave):
        real, imaginary = self.fourier(wave.unsqueeze(1)).chunk(2, 1)
        x = F.hardtanh(self.conv(paddle.log1p(real.square() + imaginary**2).unsqueeze(1)), 0, 20)
        outputs, state = self.gru(x.transpose([0, 3, 1, 2]).flatten(2))
        return F.softmax(self.head(outputs)), state


@case(CORPUS, "speech_synthesis", [ints("phones", "t", high=12)], "t", [(7,), (1,), (12,)])
class Synthesiser(nn.Layer):
    def __init__(self):
        super().__init__()
        self.phones, self.duration = nn.Embedding(12, 8), nn.Linear(8, 1)
        self.vocoder = nn.Sequential(
            nn.Conv1DTranspose(8, 4, 8, 4, 2), nn.LeakyReLU(0.1), nn.Conv1D(4, 1, 3, padding=3, dilation=3), nn.Tanh())

    def forward(self, phones):
        x = self.phones(phones)
        durations = (F.softplus(self.duration(x)[:, 0] * 3) + 1).round().astype("int64")
        owners = (paddle.arange(durations.sum()).unsqueeze(1) >= durations.cumsum(0)).sum(1)
        return self.vocoder(paddle.gather(x, owners).t().unsqueeze(0)).flatten(), durations


@case(CORPUS, "language_generation", [ints("prompt", "b", "s", high=16)], "bs", [(2, 5), (1, 1), (3, 8)])
class Generator(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.places, self.qkv = nn.Embedding(16, 8), nn.Embedding(32, 8), nn.Linear(8, 24)
        self.norm, self.mlp = nn.LayerNorm(8), nn.Sequential(nn.Linear(8, 16), nn.GELU(True), nn.Linear(16, 8))

    def step(self, tokens, keys, values):
        past, count = paddle.shape(keys)[2], paddle.shape(tokens)[1]
        x = self.words(tokens) + self.places(paddle.arange(past, past + count))
        q, k, v = [heads(part, 2) for part in self.qkv(self.norm(x)).split(3, -1)]
        keys, values = paddle.concat([keys, k], 2), paddle.concat([values, v], 2)
        mask = paddle.triu(paddle.full([past + count, past + count], -1e9), 1)[past:]
        x = x + merge_heads(F.softmax(paddle.matmul(q, keys, transpose_y=True) / 2 + mask) @ values)
        return paddle.matmul(self.mlp(x[:, -1]), self.words.weight, transpose_y=True), keys, values

    def forward(self, prompt):
        empty = paddle.zeros([paddle.shape(prompt)[0], 2, 0, 4])
        logits, keys, values = self.step(prompt, empty, empty)
        text, done = prompt, paddle.zeros([paddle.shape(prompt)[0], 1], "bool")
        while paddle.shape(text)[1] < 12 and not done.all():
            token = paddle.where(done, paddle.zeros_like(text[:, :1]), logits.argmax(-1, keepdim=True))
            text, done = paddle.concat([text, token], 1), done | (token % 5 == 0)
            logits, keys, values = self.step(token, keys, values)
        return text, logits


@case(CORPUS, "language_experts", [floats("x", "b", "s", 8)], "bs", [(2, 6), (1, 1), (3, 7)])
class Experts(nn.Layer):
    def __init__(self):
        super().__init__()
        self.router, self.experts = nn.Linear(8, 3), nn.LayerList([nn.Linear(8, 16) for _ in range(3)])

    def forward(self, x):
        tokens = x.reshape([-1, 8])
        shares, chosen = paddle.topk(F.softmax(self.router(tokens)), 2)
        total = paddle.zeros_like(tokens)
        for n, expert in enumerate(self.experts):
            places = paddle.nonzero(chosen == n)
            y = paddle.incubate.nn.functional.swiglu(expert(paddle.gather(tokens, places[:, 0])))
            total = paddle.scatter_nd_add(total, places[:, :1], y * paddle.gather_nd(shares, places).unsqueeze(1))
        return total.reshape(x.shape)


@case(CORPUS, "language_tagger", [padded("words", "b", "s", high=20)], "bs", [(2, 6), (1, 1), (3, 9)])
class Tagger(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.gru = nn.Embedding(20, 6, padding_idx=0), nn.GRU(6, 4, direction="bidirect")
        self.emit, self.moves = nn.Linear(8, 4), weight(self, 4, 4)

    def forward(self, words):
        emitted = self.emit(self.gru(self.words(words), sequence_length=(words != 0).sum(1))[0])
        best, total, history = emitted[:, 0], emitted[:, 0], []
        for t in range(words.shape[1]):
            paths = best.unsqueeze(2) + self.moves
            history.append(paths.argmax(1))
            best = paths.max(1) + emitted[:, t]
            total = paddle.logsumexp(total.unsqueeze(2) + self.moves, 1) + emitted[:, t]
        pointers, tag, tags = paddle.stack(history), best.argmax(1, keepdim=True), []
        for t in range(words.shape[1] - 1, -1, -1):
            tags.append(tag)
            tag = paddle.take_along_axis(pointers[t], tag, 1, broadcast=False)
        return paddle.concat(tags, 1).flip(1), total


@case(CORPUS, "language_t5", [padded("words", "b", "s", high=20)], "bs", [(2, 12), (1, 1), (3, 21)])
class RelativeEncoder(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.buckets, self.qkv = nn.Embedding(20, 8), nn.Embedding(16, 2), nn.Linear(8, 24, bias_attr=False)

    def forward(self, words):
        x, at = self.words(words), paddle.arange(paddle.shape(words)[1])
        gap = at.unsqueeze(0) - at.unsqueeze(1)
        far = 4 + (paddle.log(gap.abs().clip(4).astype("float32") / 4) * 1.7).astype("int64")
        bucket = (gap > 0).astype("int64") * 8 + paddle.where(gap.abs() < 4, gap.abs(), far.minimum(paddle.full_like(far, 7)))
        real = (words != 0).astype("float32")
        bias = self.buckets(bucket).transpose([2, 0, 1]) + (real[:, None, None] - 1) * 1e4
        q, k, v = [heads(part, 2) for part in self.qkv(x * x.pow(2).mean(-1, True).rsqrt()).chunk(3, -1)]
        x = x + merge_heads(F.softmax(q @ k.transpose([0, 1, 3, 2]) + bias) @ v)
        return F.normalize((x * real.unsqueeze(-1)).sum(1) / real.sum(1, keepdim=True))


if __name__ == "__main__":
    main(__name__, sys.argv[1:])
