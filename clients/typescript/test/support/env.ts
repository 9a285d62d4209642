/** What pytest gives to these tests. */

export function fromPytest(name: string): string {
  const value = process.env[name];
  if (!value) throw new Error(`${name} is not set. Run these tests with \`make test-typescript\`.`);
  return value;
}
