const SIDE = 480;

function makeSortable(table) {
  const headings = [...table.tHead.rows[0].cells];
  const collator = new Intl.Collator(undefined, { numeric: true });
  headings.forEach((heading, column) => heading.addEventListener("click", () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    headings.forEach(other => other.removeAttribute("aria-sort"));
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const compare = (a, b) => "value" in a.dataset ? a.dataset.value - b.dataset.value : collator.compare(a.textContent, b.textContent);
    const rows = [...table.tBodies[0].rows].sort((a, b) => sign * compare(a.cells[column], b.cells[column]));
    table.tBodies[0].append(...rows);
  }));
}

function addPane(viewer) {
  const figure = viewer.querySelector(".panes").appendChild(document.createElement("figure"));
  const canvas = figure.appendChild(Object.assign(document.createElement("canvas"), { width: SIDE, height: SIDE }));
  return [figure, canvas, figure.appendChild(document.createElement("figcaption"))];
}

function addSlices(viewer, { shape, spacing }, voxels, [axis, name, start]) {
  const [figure, canvas, caption] = addPane(viewer);
  const slider = Object.assign(document.createElement("input"), { type: "range", max: shape[axis] - 1, value: start, ariaLabel: name });
  figure.append(slider);
  const [across, down] = [0, 1, 2].filter(other => other !== axis);
  const strides = [shape[1] * shape[2], shape[2], 1], count = shape[0] * strides[0];
  const [width, height] = [shape[across], shape[down]];
  const scale = SIDE / Math.max(width * spacing[across], height * spacing[down]);
  const [stepX, stepY] = [scale * spacing[across], scale * spacing[down]];
  const [left, top] = [(SIDE - width * stepX) / 2, (SIDE - height * stepY) / 2];
  const plane = new OffscreenCanvas(width, height), context = canvas.getContext("2d");
  const shown = layer => viewer.querySelector(`[name=${layer}]`).checked;

  function draw() {
    const at = (x, y) => slider.value * strides[axis] + (width - 1 - x) * strides[across] + (height - 1 - y) * strides[down];
    const label = (x, y) => x < 0 || y < 0 || x >= width || y >= height ? 0 : voxels[count + at(x, y)];
    const pixels = new ImageData(width, height), edges = [], heated = shown("uncertainty");
    for (let y = 0; y < height; y++) for (let x = 0; x < width; x++) {
      const heat = heated ? Math.sqrt(voxels[2 * count + at(x, y)] / 255) : 0, own = label(x, y);
      pixels.data.set([...UNCERTAINTY.map(part => voxels[at(x, y)] * (1 - heat) + part * heat), 255], 4 * (y * width + x));
      if (!own) continue;
      const [x0, y0] = [left + x * stepX, top + y * stepY];
      if (label(x - 1, y) !== own) edges.push([own, x0, y0, 2, stepY]);
      if (label(x + 1, y) !== own) edges.push([own, x0 + stepX - 2, y0, 2, stepY]);
      if (label(x, y - 1) !== own) edges.push([own, x0, y0, stepX, 2]);
      if (label(x, y + 1) !== own) edges.push([own, x0, y0 + stepY - 2, stepX, 2]);
    }
    plane.getContext("2d").putImageData(pixels, 0, 0);
    context.clearRect(0, 0, SIDE, SIDE);
    context.drawImage(plane, left, top, width * stepX, height * stepY);
    for (const [index, ...box] of shown("outline") ? edges : []) {
      context.fillStyle = `rgb(${COLOURS[index - 1] ?? UNCERTAINTY})`;
      context.fillRect(...box);
    }
    caption.textContent = `${name}, ${Number(slider.value) + 1} of ${shape[axis]}`;
  }

  canvas.addEventListener("wheel", event => {
    event.preventDefault();
    slider.stepUp(Math.sign(event.deltaY));
    draw();
  }, { passive: false });
  viewer.addEventListener("input", draw);
  draw();
}

// Triangles are painted back to front on a plain canvas, so the page works where WebGL is switched off.
function addSurface(viewer, { meshes }) {
  const [, canvas, caption] = addPane(viewer), context = canvas.getContext("2d");
  caption.textContent = meshes.length ? "Surface" : "No surface to show";
  const points = meshes.flatMap(([, vertices]) => vertices);
  const middle = [0, 1, 2].map(axis => points.reduce((sum, point) => sum + point[axis], 0) / points.length);
  const offset = point => point.map((value, axis) => value - middle[axis]);
  const scale = 0.48 * SIDE / points.reduce((most, point) => Math.max(most, Math.hypot(...offset(point))), 0);
  let yaw = 0.5, pitch = 0.3;

  function onScreen(point) {
    const [x, y, z] = offset(point), near = Math.cos(yaw) * y + Math.sin(yaw) * x;
    return [Math.sin(yaw) * y - Math.cos(yaw) * x, Math.sin(pitch) * near - Math.cos(pitch) * z, Math.cos(pitch) * near + Math.sin(pitch) * z];
  }

  function draw() {
    const triangles = meshes.flatMap(([index, vertices, faces]) => {
      const placed = vertices.map(onScreen);
      return faces.map(face => [COLOURS[index - 1] ?? UNCERTAINTY, ...face.map(corner => placed[corner])]);
    });
    const depth = ([, a, b, c]) => a[2] + b[2] + c[2];
    context.clearRect(0, 0, SIDE, SIDE);
    for (const [colour, a, b, c] of triangles.sort((one, other) => depth(one) - depth(other))) {
      const [u, v] = [b, c].map(corner => corner.map((value, axis) => value - a[axis]));
      const normal = [u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]];
      const light = 0.3 + 0.7 * Math.abs(normal[2]) / (Math.hypot(...normal) || 1);
      context.fillStyle = context.strokeStyle = `rgb(${colour.map(part => part * light)})`;
      context.beginPath();
      for (const [x, y] of [a, b, c, a]) context.lineTo(SIDE / 2 + scale * x, SIDE / 2 + scale * y);
      context.fill();
      context.stroke();
    }
  }

  canvas.addEventListener("pointermove", event => {
    if (!event.buttons) return;
    yaw += event.movementX / 80;
    pitch += event.movementY / 80;
    draw();
  });
  draw();
}

async function startViewer(viewer, data) {
  viewer.hidden = false;
  viewer.previousElementSibling.hidden = true;
  const packed = new Blob([Uint8Array.from(atob(data.voxels), letter => letter.charCodeAt(0))]);
  const voxels = new Uint8Array(await new Response(packed.stream().pipeThrough(new DecompressionStream("gzip"))).arrayBuffer());
  for (const plane of data.planes) addSlices(viewer, data, voxels, plane);
  addSurface(viewer, data);
}

document.querySelectorAll("#cases").forEach(makeSortable);

// Each file in the viewer folder calls this.
function showViewer(key, data) {
  for (const viewer of document.querySelectorAll(".viewer[hidden]")) {
    if (viewer.dataset.key === key) startViewer(viewer, data);
  }
}
