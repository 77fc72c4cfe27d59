"""Seeded texts of many kinds."""

import random

WORDS = """
the quick brown fox jumps over lazy dogs and Tokenizers aren't unaffordable it's we'll THEY'RE I'd
'twas don’t 'S 'ſ McDonald UPPER lower MiXeD café naïve Ångström İstanbul ışık Straße ẞ ǅ Tiếng Việt
ΟΔΥΣΣΕΥΣ ὁδός Привет мир שָׁלוֹם مَرْحَبًا नमस्ते दुनिया தமிழ் สวัสดีครับ 你好，世界。 東京タワーへ ｶﾞｷﾞ 안녕하세요
𠮷野家 ﬁne Ｗｉｄｅ 𝐛𝐨𝐥𝐝 ㍿ ﷺ ™ … x² ½ Ⅷ ٣٤ 3.14159 -2e10 1,000,000 2024-02-29 B2B $5+€3=£? «so»
¿qué? 😀 👩‍👩‍👧 👍🏽 🇳🇴 ❤️ 1️⃣ ##ing ## Ġ Ċ ▁ ▁▁a <0x41> <| |> . , ! ? ' n't 's
if(a!=b){return a->c[0];} def f(*args): #include<vector> path/to/some_file.tar.gz </p> \\n a_b::c
""".split()
SPACES = [*"   \n\t\r\x0b\x0c\x1c\x85\xa0\u1680\u180e\u2003\u2028\u2029\u202f\u3000", "\r\n"]
# Hugging Face's tables of categories and normal forms are older than ours, so these blocks hold no
# mark or punctuation that Unicode has added since.
BLOCKS = [
    *[(0x00, 0x1F), (0x21, 0x7E), (0x30, 0x39), (0x61, 0x7A), (0x7F, 0xFF), (0x100, 0x2FF)],
    *[(0x300, 0x36F), (0x370, 0x52F), (0x591, 0x5F4), (0x621, 0x6FF), (0x900, 0x97F)],
    *[(0xE01, 0xE5B), (0x10D0, 0x10FF), (0x1100, 0x11FF), (0x1200, 0x137C), (0x1E00, 0x1FFF)],
    *[(0x2000, 0x206F), (0x2070, 0x218B), (0x2190, 0x27FF), (0x3000, 0x30FF), (0x3200, 0x32FE)],
    *[(0x4E00, 0x9FFF), (0xAC00, 0xD7A3), (0xE000, 0xE010), (0xF900, 0xFB4F), (0xFE00, 0xFE6F)],
    *[(0xFEFF, 0xFFFF), (0x1D400, 0x1D7FF), (0x1F1E6, 0x1F64F), (0x20000, 0x20100)],
]


def parts(rng):
    for _ in range(4000):
        yield rng.choice(WORDS)
    for _ in range(3000):
        block = rng.choice(BLOCKS)
        yield "".join(chr(rng.randint(*block)) for _ in range(rng.randint(1, 5)))
    for _ in range(500):
        marks = (chr(rng.randint(0x300, 0x36F)) for _ in range(rng.randint(1, 3)))
        yield rng.choice("aeouAnα ") + "".join(marks)
        yield str(rng.randrange(10 ** rng.randint(1, 12)))
        yield "".join(rng.choices(SPACES, k=rng.randint(1, 4)))
        yield rng.choice(" \n\t-=a") * rng.randint(2, 12)


def texts(count, special=(), seed=0):
    """`count` different texts, some of which have the `special` tokens or their starts inside."""
    rng = random.Random(seed)
    pool = list(parts(rng))
    for token in rng.choices(special, k=700) if special else []:
        pool.append(token if rng.random() < 0.8 else token[:-1])
    found = dict.fromkeys(["", " ", "x" * 100, "x" * 101])
    while len(found) < count:
        chosen = rng.choices(pool, k=rng.randint(1, 6))
        found["".join(part + rng.choice(["", " "]) for part in chosen)] = None
    return list(found)
