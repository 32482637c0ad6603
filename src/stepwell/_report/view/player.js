// Plays the films that films.py writes. Text from the store only ever goes into textContent.
const COLOURS = ["#2e6fdb", "#e8710a", "#12a06a", "#a347d1", "#d92d70", "#0d9bb5", "#8a7a12", "#7a8394"];
const FRAME_MILLISECONDS = 50;

const add = (parent, name, values = {}) => parent.appendChild(Object.assign(document.createElement(name), values));

async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
}

// Each picture is stored as its XOR with the one before.
function pictures(canvas, buffer, [height, width, channels]) {
  const bytes = new Uint8Array(buffer), size = height * width * channels;
  for (let at = size; at < bytes.length; at++) bytes[at] ^= bytes[at - size];
  Object.assign(canvas, { width, height, className: "picture" });
  const image = new ImageData(width, height);
  image.data.fill(255);
  return (frame) => {
    for (let pixel = 0; pixel < height * width; pixel++)
      for (let colour = 0; colour < 3; colour++)
        image.data[4 * pixel + colour] = bytes[frame * size + pixel * channels + (colour % channels)];
    canvas.getContext("2d").putImageData(image, 0, 0);
  };
}

// Each number has a band of its own, at its own scale.
function traces(canvas, buffer, [count]) {
  const values = new Float64Array(buffer), frames = values.length / count;
  const { width, height } = Object.assign(canvas, { width: 600, height: 360 });
  const pen = canvas.getContext("2d"), band = height / count;
  const x = (frame) => 6 + ((width - 12) * frame) / Math.max(1, frames - 1);
  return (now) => {
    pen.clearRect(0, 0, width, height);
    pen.lineWidth = 3;
    for (let trace = 0; trace < count; trace++) {
      const own = values.filter((_, index) => index % count === trace), finite = own.filter(Number.isFinite);
      const low = Math.min(...finite), span = Math.max(...finite) - low || 1;
      pen.strokeStyle = COLOURS[trace];
      pen.beginPath();
      own.forEach((value, frame) => pen.lineTo(x(frame), band * (trace + 0.9 - (0.8 * (value - low)) / span)));
      pen.stroke();
    }
    pen.fillStyle = "#888";
    pen.fillRect(x(now) - 1, 0, 2, height);
  };
}

async function mount(figure) {
  const film = JSON.parse(figure.querySelector("script").textContent), last = film.captions.length - 1;
  const painter = film.shape.length === 3 ? pictures : traces;
  const paint = film.shape[0] ? painter(add(figure, "canvas"), await unpack(film.packed), film.shape) : () => {};
  const controls = add(figure, "nav"), table = add(figure, "table");
  const button = add(controls, "button", { textContent: "Play" });
  const slider = add(controls, "input", { type: "range", max: last, value: 0, ariaLabel: "Step" });
  const cells = film.names.map((name) => {
    const row = add(table, "tr");
    add(row, "td", { textContent: name, title: name });
    return add(row, "td");
  });
  let timer = null;

  function show(frame) {
    slider.value = frame;
    paint(frame);
    cells.forEach((cell, index) => (cell.title = cell.textContent = film.captions[frame][index]));
    if (frame === last) pause();
  }
  function pause() {
    timer = clearInterval(timer);
    button.textContent = "Play";
  }
  function play() {
    button.textContent = "Pause";
    timer = setInterval(() => show(slider.valueAsNumber + 1), FRAME_MILLISECONDS);
    if (slider.valueAsNumber === last) show(0);
  }
  button.onclick = () => (timer ? pause() : play());
  slider.oninput = () => show(slider.valueAsNumber);
  show(0);
}

document.querySelectorAll(".film").forEach(mount);
