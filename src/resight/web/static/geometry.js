// Points are [x, y], boxes are [x, y, width, height], and quadrilaterals are four points.

export function clamp(value, min, max) {
  return Math.min(max, Math.max(min, value));
}

/** Return the corners of a box, clockwise from the top left. */
export function getBoxCorners([x, y, width, height]) {
  return [
    [x, y],
    [x + width, y],
    [x + width, y + height],
    [x, y + height],
  ];
}

/** Return the `DOMMatrix` of the perspective transform from one quadrilateral to another. */
export function computeHomography(sourceCorners, targetCorners) {
  return mapUnitSquare(targetCorners).multiply(mapUnitSquare(sourceCorners).inverse());
}

function mapUnitSquare([[x0, y0], [x1, y1], [x2, y2], [x3, y3]]) {
  const sumX = x0 - x1 + x2 - x3;
  const sumY = y0 - y1 + y2 - y3;
  const determinant = (x1 - x2) * (y3 - y2) - (x3 - x2) * (y1 - y2);
  const perspectiveX = (sumX * (y3 - y2) - sumY * (x3 - x2)) / determinant;
  const perspectiveY = (sumY * (x1 - x2) - sumX * (y1 - y2)) / determinant;
  const columns = [
    [x1 * (1 + perspectiveX) - x0, y1 * (1 + perspectiveX) - y0, 0, perspectiveX],
    [x3 * (1 + perspectiveY) - x0, y3 * (1 + perspectiveY) - y0, 0, perspectiveY],
    [0, 0, 1, 0],
    [x0, y0, 0, 1],
  ];
  return new DOMMatrix(columns.flat());
}
