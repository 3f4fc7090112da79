// One canvas: an image in a window, with the circle, the pointer and the orientation on top.

const MARK_COLOUR = "#ffd24a";
const GUIDE_COLOUR = "#6cb8ff";

class Panel {
  constructor(side) {
    this.side = side;
    this.figure = document.getElementById(side);
    this.canvas = this.figure.querySelector("canvas");
    this.context = this.canvas.getContext("2d", { alpha: false });
    this.picture = document.createElement("canvas");
  }

  /** From a point in millimetres to CSS pixels on this canvas. */
  toScreen({ cut, zoom, centre }) {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const scale = zoom * Math.min(width / cut.extent.x, height / cut.extent.y);
    return new DOMMatrix().translate(width / 2, height / 2).scale(scale).translate(-centre.x, -centre.y);
  }

  pointAt({ clientX, clientY }, state) {
    const { left, top } = this.canvas.getBoundingClientRect();
    const { x, y } = this.toScreen(state).inverse().transformPoint({ x: clientX - left, y: clientY - top });
    return { x, y };
  }

  draw(values, window, state) {
    const { canvas, context, picture } = this;
    const { rows, columns, toPoint } = state.cut;
    this.#paint(values, window, state);
    resize(canvas, canvas.clientWidth * devicePixelRatio, canvas.clientHeight * devicePixelRatio);
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.clearRect(0, 0, canvas.clientWidth, canvas.clientHeight);

    const toScreen = this.toScreen(state);
    context.save();
    context.setTransform(context.getTransform().multiply(toScreen).multiply(toPoint));
    context.imageSmoothingEnabled = !state.pixels;
    context.drawImage(picture, -columns.length / 2, -rows.length / 2, columns.length, rows.length);
    context.restore();
    this.#mark(state, toScreen);
    this.#orient(state, toScreen.a);
  }

  #paint(values, [low, high], { cut, pixels }) {
    const { rows, width } = cut;
    if (resize(this.picture, width, rows.drawn.length) || !this.image) {
      this.image = new ImageData(width, rows.drawn.length);
    }
    const colours = new Uint32Array(this.image.data.buffer);
    const gain = 255 / (high - low);
    for (let line = 0, to = 0; line < rows.drawn.length; line++) {
      const place = pixels ? Math.round(rows.drawn[line]) : rows.drawn[line];
      const between = place % 1;
      for (let from = Math.floor(place) * width, end = from + width; from < end; from++) {
        const towardsNext = between && between * (values[from + width] - values[from]);
        const shade = (values[from] + towardsNext - low) * gain + 0.5;
        colours[to++] = 0xff000000 | ((shade > 255 ? 255 : shade > 0 ? shade | 0 : 0) * 0x010101);
      }
    }
    this.picture.getContext("2d").putImageData(this.image, 0, 0);
  }

  #mark({ circle, pointer, mark }, toScreen) {
    if (mark && !(circle && apart(circle, mark) < circle.radius)) this.#cross(toScreen.transformPoint(mark));
    if (circle) this.#ring(toScreen.transformPoint(circle), circle.radius * toScreen.a, MARK_COLOUR);
    if (pointer && pointer.side !== this.side) this.#ring(toScreen.transformPoint(pointer), 4, GUIDE_COLOUR);
  }

  /** Open in the middle, so that it hides nothing of what it points at. */
  #cross({ x, y }) {
    this.#stroke(new Path2D(`M${x - 16} ${y} h10 m12 0 h10 M${x} ${y - 16} v10 m0 12 v10`), MARK_COLOUR);
  }

  #ring({ x, y }, radius, colour) {
    const ring = new Path2D();
    ring.arc(x, y, radius, 0, 2 * Math.PI);
    this.#stroke(ring, colour);
  }

  /** A dark edge keeps a line visible on bone. */
  #stroke(path, colour) {
    for (const [lineWidth, strokeStyle] of [[3, "#000a"], [1.4, colour]]) {
      Object.assign(this.context, { lineWidth, strokeStyle }).stroke(path);
    }
  }

  #orient({ cut, series, layout }, pixelsPerMm) {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const middle = width / 2 + (layout === "wipe" ? 12 : 0); // clear of the wipe's line
    const places = [[middle, 12], [width - 10, height / 2], [middle, height - 11], [10, height / 2]];
    [...cut.letters].forEach((letter, edge) => this.#write(letter, ...places[edge]));

    const longest = width / 5 / pixelsPerMm;
    const decade = 10 ** Math.floor(Math.log10(longest));
    const length = decade * [5, 2, 1].find((multiple) => multiple * decade <= longest);
    const bar = length * pixelsPerMm;
    this.#stroke(new Path2D(`M12 ${height - 14} v5 h${bar} v-5`), GUIDE_COLOUR);
    this.#write(`${+length.toPrecision(1)} ${series.length_unit}`, 12 + bar / 2, height - 20);
  }

  #write(text, x, y) {
    const style = { font: "12px system-ui, sans-serif", textAlign: "center", textBaseline: "middle" };
    Object.assign(this.context, style, { lineWidth: 3, strokeStyle: "#000a", fillStyle: GUIDE_COLOUR });
    this.context.strokeText(text, x, y);
    this.context.fillText(text, x, y);
  }
}

/** Setting a canvas's size empties it, so do that only for a new size. Returns whether it was. */
function resize(canvas, width, height) {
  const size = { width: Math.round(width), height: Math.round(height) };
  const isNew = canvas.width !== size.width || canvas.height !== size.height;
  if (isNew) Object.assign(canvas, size);
  return isNew;
}
