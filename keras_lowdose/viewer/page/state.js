// What is being looked at, and the ways in which it can change.

const MOST_ZOOM = 40;

class State {
  layout = innerWidth < 700 ? "wipe" : "side";
  wipe = 0.5;
  showRemoved = true;
  pixels = false;
  tool = "window";
  strength = 1;
  /** The point under the pointer, with the side that it is on. */
  pointer = null;

  constructor(descriptions) {
    this.allSeries = descriptions.map((series) => ({
      ...series,
      presets: Object.fromEntries(series.presets),
      volumes: series.volumes.map((volume) => new Volume(series, volume)),
      cuts: series.cuts.map((cut) => new Cut(series, cut)),
    }));
    this.openSeries(0);
  }

  get volume() {
    return this.series.volumes[this.volumeIndex];
  }

  get part() {
    return this.volume.parts[this.partIndex];
  }

  get index() {
    return this.voxel[this.cut.through];
  }

  set index(index) {
    this.voxel[this.cut.through] = clamp(index, 0, this.series.shape[this.cut.through] - 1);
  }

  /** Until the user sets a window, each volume has the one that suits it. */
  windowOf(side) {
    return side === "removed" ? this.removedWindow ?? this.part.removed : this.window ?? this.part.window;
  }

  openSeries(index) {
    this.series = this.allSeries[index];
    this.volumeIndex = 0;
    /** [slice, row, column] that every cut passes through. */
    this.voxel = this.series.shape.map((count) => count >> 1);
    this.openPart(0);
    this.openCut(this.series.cuts.find((cut) => cut.through === 0));
  }

  openVolume(index) {
    this.volumeIndex = clamp(index, 0, this.series.volumes.length - 1);
  }

  openPart(index) {
    this.partIndex = index;
    this.window = this.removedWindow = null;
  }

  openCut(cut) {
    if (cut === this.cut) return;
    this.cut = cut;
    this.circle = this.pointer = null;
    this.fit();
  }

  /** A preset, or with none, the windows that suit the volume. */
  usePreset(name) {
    this.window = this.series.presets[name] ?? null;
    if (!this.window) this.removedWindow = null;
  }

  setWindow(level, width) {
    if (Number.isFinite(level) && width > 0) this.window = [level - width / 2, level + width / 2];
  }

  passThrough(point) {
    const pixel = this.cut.pixelAt(point);
    if (pixel) this.voxel = this.cut.voxelOf(pixel, this.voxel);
  }

  fit() {
    this.zoom = 1;
    this.centre = { x: 0, y: 0 };
  }

  /** `anchor` keeps its place on the screen. */
  zoomBy(factor, anchor = this.centre) {
    const zoom = clamp(this.zoom * factor, 1, MOST_ZOOM);
    const share = 1 - this.zoom / zoom;
    this.zoom = zoom;
    this.panBy(share * (anchor.x - this.centre.x), share * (anchor.y - this.centre.y));
    if (zoom === 1) this.fit();
  }

  panBy(x, y) {
    const { centre, cut } = this;
    this.centre = {
      x: clamp(centre.x + x, -cut.extent.x / 2, cut.extent.x / 2),
      y: clamp(centre.y + y, -cut.extent.y / 2, cut.extent.y / 2),
    };
  }
}
