// The mouse, the wheel and fingers on the images.

const CLICK_PX = 3;
const PX_PER_DOUBLING = 200;
/** A wheel's notch is more than this, and a touchpad sends many smaller steps. */
const WHEEL_PX_PER_SLICE = 30;

const apart = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);

/** Each starts a drag at `start`, and returns what to do as it goes on. */
const DRAGS = {
  window(state, panel) {
    const [low, high] = state.windowOf(panel.side);
    return (_, moved) => {
      const width = (high - low) * 2 ** (moved.x / PX_PER_DOUBLING);
      const level = (low + high) / 2 + ((high - low) * moved.y) / (2 * PX_PER_DOUBLING);
      if (panel.side === "removed") state.removedWindow = [-width / 2, width / 2];
      else state.setWindow(level, width);
    };
  },
  pan: (state, _, start) => (point) => state.panBy(start.x - point.x, start.y - point.y),
  circle: (state, _, start) => (point) => (state.circle = { ...start, radius: apart(start, point) }),
  moveCircle(state, _, start) {
    const { x, y, radius } = state.circle;
    return (point) => (state.circle = { x: x + point.x - start.x, y: y + point.y - start.y, radius });
  },
};

function toolFor(event, state, start) {
  if (event.button > 0 || (state.tool === "pan" && !event.shiftKey)) return "pan";
  if (state.circle && apart(state.circle, start) < state.circle.radius) return "moveCircle";
  return event.shiftKey ? "circle" : state.tool;
}

function listenToPointer(panel, state, on) {
  const { canvas } = panel;
  const fingers = new Map();
  const spread = () => apart(...fingers.values());
  let drag = null;

  on(canvas, "pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    fingers.set(event.pointerId, event);
    const start = panel.pointAt(event, state);
    const tool = toolFor(event, state, start);
    drag = fingers.size === 1 ? { tool, from: event, follow: DRAGS[tool](state, panel, start) } : null;
    state.pointer = { ...start, side: panel.side };
  });

  on(canvas, "pointermove", (event) => {
    const point = panel.pointAt(event, state);
    if (fingers.size === 2) {
      const [earlier, wide] = [panel.pointAt(fingers.get(event.pointerId) ?? event, state), spread()];
      if (fingers.has(event.pointerId)) fingers.set(event.pointerId, event);
      state.panBy((earlier.x - point.x) / 2, (earlier.y - point.y) / 2);
      state.zoomBy(spread() / wide || 1, point);
    } else if (drag) {
      fingers.set(event.pointerId, event);
      drag.began ||= apart(event, drag.from) > CLICK_PX;
      if (drag.began) drag.follow(point, { x: event.x - drag.from.x, y: event.y - drag.from.y });
    }
    state.pointer = { ...panel.pointAt(event, state), side: panel.side };
  });

  on(canvas, "pointerup pointercancel", (event) => {
    if (drag && !drag.began) {
      state.passThrough(panel.pointAt(event, state));
      if (drag.tool === "circle") state.circle = null;
    } else if (drag?.tool === "circle" || drag?.tool === "moveCircle") {
      state.passThrough(state.circle);
    }
    fingers.delete(event.pointerId);
    drag = null;
  });

  on(canvas, "pointerleave", (event) => {
    if (event.pointerType !== "touch") state.pointer = null;
  });
  on(canvas, "dblclick", () => state.fit());
  on(canvas, "contextmenu", (event) => event.preventDefault());
}

function listenToWheel(panel, state, on) {
  let turned = 0;
  on(panel.canvas, "wheel", (event) => {
    event.preventDefault();
    if (event.ctrlKey || event.metaKey) {
      state.zoomBy(2 ** (-clamp(event.deltaY, -30, 30) / 90), panel.pointAt(event, state));
    } else if (Math.abs((turned += event.deltaY)) >= WHEEL_PX_PER_SLICE) {
      state.index -= Math.sign(turned);
      turned = 0;
    }
  });
}

function listenToWipe(wipe, state, on) {
  const handle = wipe.firstElementChild;
  on(handle, "pointerdown", (event) => handle.setPointerCapture(event.pointerId));
  on(handle, "pointermove", (event) => {
    const { left, width } = wipe.getBoundingClientRect();
    if (handle.hasPointerCapture(event.pointerId)) state.wipe = clamp((event.x - left) / width, 0, 1);
  });
  on(handle, "keydown", (event) => {
    const step = { ArrowLeft: -0.02, ArrowRight: 0.02 }[event.key];
    if (!step) return;
    event.stopPropagation();
    state.wipe = clamp(state.wipe + step, 0, 1);
  });
}
