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

/** The angle that equals `value` and lies within half a `turn` of `middle`. */
const wrap = (value, turn, middle = 0) => value - turn * Math.round((value - middle) / turn);

const middleOf = (part) => (part.window[0] + part.window[1]) / 2;

/** A phase, whose `turn` is not 0, differs by the shorter way round. */
function subtract(before, after, turn) {
  if (turn) return combine(before, after, (b, a) => wrap(b - a, turn));
  const result = new Float32Array(before.length);
  for (let at = 0; at < result.length; at++) result[at] = before[at] - after[at];
  return result;
}

function blend(before, after, strength, phase = null) {
  if (strength === 1) return after;
  const result = subtract(before, after, phase?.turn);
  for (let at = 0; at < result.length; at++) result[at] = before[at] - strength * result[at];
  return phase && strength ? result.map((value) => wrap(value, phase.turn, middleOf(phase))) : result;
}

/** The image of each side. Complex values are blended before their part is taken. */
function sidesOf(images, part, strength) {
  let [before, after, beforeImaginary, afterImaginary] = images;
  if (beforeImaginary) {
    const take = COMPLEX_PARTS[part.name];
    const imaginary = blend(beforeImaginary, afterImaginary, strength);
    after = combine(blend(before, after, strength), imaginary, take);
    before = combine(before, beforeImaginary, take);
  } else {
    after = blend(before, after, strength, part.turn ? part : null);
  }
  return { before, after, removed: subtract(before, after, part.turn) };
}

const sumOf = (values, term) => values.reduce((sum, value) => sum + term(value), 0);

/**
 * The mean and sample SD of the pixels at `offsets` that have a value.
 * A phase is unwrapped around its mean direction, and its mean is given within half a turn of `middle`.
 */
function statistics(values, offsets, turn, middle) {
  let inside = offsets.map((at) => values[at]).filter(Number.isFinite);
  if (turn) {
    const radians = (2 * Math.PI) / turn;
    const [y, x] = [Math.sin, Math.cos].map((side) => sumOf(inside, (value) => side(value * radians)));
    inside = inside.map((value) => wrap(value, turn, Math.atan2(y, x) / radians));
  }
  const mean = sumOf(inside, (value) => value) / inside.length;
  const sd = Math.sqrt(sumOf(inside, (value) => (value - mean) ** 2) / (inside.length - 1));
  return { count: inside.length, mean: turn ? wrap(mean, turn, middle) : mean, sd };
}
