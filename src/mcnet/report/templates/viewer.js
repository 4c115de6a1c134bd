const dialog = document.querySelector("#viewer");
const control = name => dialog.querySelector(`[name=${name}]`);
const classBoxes = [...dialog.querySelectorAll("[name=class]")];
const sliders = [...dialog.querySelectorAll("[name=slice]")];
const received = new Map();
let viewer, scan;

// Each case's file in the viewer folder calls this.
function receiveScan(key, content) {
  received.set(key, content);
}

function loadScript(src) {
  return new Promise(resolve => document.head.append(
    Object.assign(document.createElement("script"), { src, onload: resolve, onerror: resolve })
  ));
}

async function startViewer() {
  const started = new niivue.Niivue({
    backColor: [0, 0, 0, 1], crosshairColor: [1, 1, 1, 0.35], crosshairWidth: 0.3, fontColor: [1, 1, 1, 1],
    clipPlaneColor: [0, 0, 0, 0], isRadiologicalConvention: true, sagittalNoseLeft: true, isNearestInterpolation: true,
    multiplanarShowRender: niivue.SHOW_RENDER.ALWAYS, multiplanarLayout: niivue.MULTIPLANAR_TYPE.GRID,
    multiplanarEqualSize: true, showAllOrientationMarkers: true, showLegend: false, dragAndDropEnabled: false,
    dragMode: niivue.DRAG_MODE.none, loadingText: "", logLevel: "error",
    mouseEventConfig: { leftButton: { primary: niivue.DRAG_MODE.crosshair }, rightButton: niivue.DRAG_MODE.pan, centerButton: niivue.DRAG_MODE.pan },
  });
  const canvas = dialog.querySelector("canvas");
  await started.attachToCanvas(canvas);
  started.addColormap("uncertainty", { R: [UNCERTAINTY[0], UNCERTAINTY[0]], G: [UNCERTAINTY[1], UNCERTAINTY[1]], B: [UNCERTAINTY[2], UNCERTAINTY[2]], A: [0, 255], I: [0, 255] });
  started.onLocationChange = showPlace;
  canvas.addEventListener("pointermove", showClassUnderPointer);
  return started;
}

function showPlace() {
  const voxel = viewer.frac2vox(viewer.scene.crosshairPos);
  scan.planes.forEach((plane, number) => {
    sliders[number].value = voxel[plane.axis];
    sliders[number].previousElementSibling.textContent = `${plane.name}, ${plane.numbers[sliders[number].value]} of ${plane.of}`;
  });
}

function showClassUnderPointer(event) {
  const place = viewer.canvasPos2frac([event.offsetX * devicePixelRatio, event.offsetY * devicePixelRatio]);
  const index = place[0] < 0 ? 0 : viewer.volumes[1]?.getValue(...viewer.frac2vox(place));
  control("pointer").value = index ? classBoxes[index - 1].parentElement.textContent : "";
}

function moveToSlices() {
  const voxel = [];
  scan.planes.forEach((plane, number) => voxel[plane.axis] = Number(sliders[number].value));
  viewer.scene.crosshairPos = viewer.vox2frac(voxel);
  showPlace();
  viewer.drawScene();
}

function zoomOnCrosshair() {
  const zoom = Number(control("zoom").value), middle = viewer.frac2mm([0.5, 0.5, 0.5]);
  const pan = [...viewer.frac2mm(viewer.scene.crosshairPos)].slice(0, 3).map((place, axis) => zoom * (middle[axis] - place) * (1 - 1 / zoom) + (1 - zoom) * middle[axis]);
  viewer.setPan2Dxyzmm([...pan, zoom]);
}

function showLayers() {
  const [grey, mask, uncertainty] = viewer.volumes;
  const channel = part => [0, ...COLOURS.map(colour => colour[part])];
  grey.cal_max = 255 / 2 ** control("brightness").value;
  mask.setColormapLabel({
    R: channel(0), G: channel(1), B: channel(2), A: [0, ...classBoxes.map(box => box.checked ? 255 : 0)],
    I: [0, ...COLOURS.map((_, index) => index + 1)], labels: ["", ...COLOURS.map((_, index) => String(index))],
  });
  mask.opacity = control("opacity").valueAsNumber;
  uncertainty.opacity = control("uncertainty").checked ? 0.9 : 0;
  viewer.updateGLVolume();
}

async function openCase(article) {
  const { case: name, url, key } = article.dataset, status = dialog.querySelector("[role=status]");
  dialog.querySelector("h3").textContent = name;
  dialog.className = "waiting";
  status.textContent = "Loading";
  dialog.showModal();
  await Promise.all([loadScript(url), window.niivue || loadScript("viewer/library/niivue.js")]);
  scan = received.get(key);
  received.clear();
  if (!scan || !window.niivue) {
    status.textContent = "To scroll through this scan, open the report beside its own viewer folder.";
    return;
  }
  try {
    viewer ??= await startViewer();
  } catch {
    status.textContent = "The viewer needs WebGL 2, which this browser has switched off.";
    return;
  }
  const layer = (part, colormap) => niivue.NVImage.loadFromBase64({ base64: scan[part], name: `${part}.nii.gz`, colormap });
  viewer.volumes = await Promise.all([layer("grey", "gray"), layer("mask", "gray"), layer("uncertainty", "uncertainty")]);
  [viewer.back, ...viewer.overlays] = viewer.volumes;
  Object.assign(viewer.volumes[0], { cal_min: 0 });
  Object.assign(viewer.volumes[2], { cal_min: 32, cal_max: 128 });
  viewer.opts.isOrientationTextVisible = scan.oriented;
  scan.planes.forEach((plane, number) => Object.assign(sliders[number], { max: plane.numbers.length - 1, value: plane.start }));
  control("zoom").value = 1;
  showLayers();
  // The scan is clipped away from the 3D view, which leaves the outlines.
  viewer.setClipPlane([-1, 0, 0]);
  moveToSlices();
  zoomOnCrosshair();
  dialog.className = status.textContent = "";
}

dialog.addEventListener("input", event => ({ slice: moveToSlices, zoom: zoomOnCrosshair }[event.target.name] ?? showLayers)());
control("close").addEventListener("click", () => dialog.close());
document.addEventListener("click", event => event.target.matches("button.open") && openCase(event.target.closest("article")));
