"""Seeded pages of drawn text, for timing OCR and for comparing it with PaddleX's."""

import random
from dataclasses import dataclass

from PIL import Image, ImageDraw, ImageFont

CHINESE_FONT = "wqy-microhei.ttc"  # from Debian's fonts-wqy-microhei

ENGLISH = (
    "the model reads a page of text and gives each line with its box invoice total order number "
    "river bridge morning train ticket market garden window letter paper quickly between under "
    "seven hundred north station report weather coffee 2027 37.50 418 9306 EUR Monday Lisbon"
)
CHINESE = (
    "今天 天气 很好 我们 一起 学习 中文 北京 上海 火车 车站 时间 工作 生活 公司 电话 地址 价格 "
    "数量 合计 日期 银行 学校 医院 城市 发展 技术 文字 识别 模型 图片 结果"
)


@dataclass(frozen=True)
class Style:
    size: tuple[int, int]  # width and height
    font_size: int
    angle: float = 0  # anticlockwise, in degrees
    is_chinese: bool = False
    columns: int = 1


STYLES = {
    "dense-1": Style((960, 1280), 20),
    "dense-2": Style((1240, 1000), 18, columns=2),
    "dense-3": Style((800, 1100), 24),
    "dense-4": Style((1400, 900), 22, columns=3),
    "skewed-1": Style((900, 1200), 24, angle=4),
    "skewed-2": Style((900, 700), 22, angle=-2),
    "skewed-3": Style((700, 600), 26, angle=12),
    "skewed-4": Style((1000, 800), 20, angle=-7, columns=2),
    "rotated-1": Style((800, 600), 24, angle=90),
    "rotated-2": Style((700, 500), 26, angle=270),
    "rotated-3": Style((600, 400), 26, angle=30),
    "upside-down-1": Style((800, 700), 24, angle=180),
    "upside-down-2": Style((1000, 600), 22, angle=183, columns=2),
    "small-1": Style((300, 60), 20),
    "small-2": Style((640, 480), 12),
    "small-3": Style((420, 200), 16),
    "chinese-1": Style((900, 1000), 26, is_chinese=True),
    "chinese-2": Style((800, 600), 24, angle=3, is_chinese=True),
    "chinese-3": Style((700, 500), 28, angle=180, is_chinese=True),
    "chinese-4": Style((1100, 700), 20, is_chinese=True, columns=2),
}


def draw_page(style: Style, seed: int | str) -> tuple[Image.Image, list[str]]:
    """The picture, and the text of each line."""
    draw = random.Random(seed)
    font = (
        ImageFont.truetype(CHINESE_FONT, style.font_size)
        if style.is_chinese
        else ImageFont.load_default(style.font_size)
    )
    words, gap = (CHINESE.split(), "") if style.is_chinese else (ENGLISH.split(), " ")
    picture = Image.new("RGB", style.size, "white")
    pen = ImageDraw.Draw(picture)
    margin, pitch = style.font_size, round(style.font_size * 1.6)
    column_width = picture.width // style.columns
    lines = []
    for top in range(margin, picture.height - pitch + 1, pitch):
        for left in range(margin, picture.width - margin, column_width):
            room = (column_width - 3 * margin) * draw.uniform(0.4, 1)
            line = draw.choice(words)
            while font.getlength(longer := line + gap + draw.choice(words)) < room:
                line = longer
            pen.text((left, top), line, "black", font)
            lines.append(line)
    turned = picture.rotate(style.angle, Image.Resampling.BICUBIC, expand=True, fillcolor="white")
    return turned, lines
