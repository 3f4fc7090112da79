// From stored images to the three that are shown, and the figures read off them.

const SIDES = ["before", "after", "removed"];

const COMPLEX_PARTS = {
  Magnitude: (real, imaginary) => Math.sqrt(real * real + imaginary * imaginary),
  Phase: (real, imaginary) => Math.atan2(imaginary, real),
  Real: (real) => real,
  Imaginary: (_, imaginary) => imaginary,
};

function combine(first, second, rule) {
  const result = new Float32Array(first.length);
  for (let at = 0; at < result.length; at++) result[at] = rule(first[at], second[at]);
  return result;
}

/** A phase, whose `turn` is not 0, differs by the shorter way round. */
function subtract(before, after, turn) {
  if (turn) return combine(before, after, (b, a) => b - a - turn * Math.round((b - a) / turn));
  const result = new Float32Array(before.length);
  for (let at = 0; at < result.length; at++) result[at] = before[at] - after[at];
  return result;
}

function blend(before, after, strength, turn) {
  if (strength === 1) return after;
  const result = subtract(before, after, turn);
  for (let at = 0; at < result.length; at++) result[at] = before[at] - strength * result[at];
  return result;
}

/** The image of each side. Complex values are blended before their part is taken. */
function sidesOf(images, part, strength) {
  let [before, after, beforeImaginary, afterImaginary] = images;
  if (beforeImaginary) {
    const take = COMPLEX_PARTS[part.name];
    const imaginary = blend(beforeImaginary, afterImaginary, strength, 0);
    after = combine(blend(before, after, strength, 0), imaginary, take);
    before = combine(before, beforeImaginary, take);
  } else {
    after = blend(before, after, strength, part.turn);
  }
  return { before, after, removed: subtract(before, after, part.turn) };
}

/** The mean and sample SD of the pixels at `offsets` that have a value. */
function statistics(values, offsets) {
  const inside = offsets.map((at) => values[at]).filter(Number.isFinite);
  const mean = inside.reduce((sum, value) => sum + value, 0) / inside.length;
  const squares = inside.reduce((sum, value) => sum + (value - mean) ** 2, 0);
  return { count: inside.length, mean, sd: Math.sqrt(squares / (inside.length - 1)) };
}
