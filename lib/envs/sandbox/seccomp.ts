// A seccomp filter for what namespaces and resource limits leave open.

/** The numbers of system calls on [x64, arm64]. */
const REFUSED = {
  // Memory that no address space or scratch folder accounts for.
  memfd_create: [319, 279],
  memfd_secret: [447, 447],
  shmget: [29, 194],
  semget: [64, 190],
  msgget: [68, 186],
  // In a namespace of its own, a program could mount more scratch space.
  unshare: [272, 97],
  setns: [308, 268],
  // The host's keyrings and log.
  add_key: [248, 217],
  request_key: [249, 218],
  keyctl: [250, 219],
  syslog: [103, 116],
  // The memory and the descriptors of the test, and of the process that ends the sandbox.
  ptrace: [101, 117],
  process_vm_readv: [310, 270],
  pidfd_getfd: [438, 438],
  process_vm_writev: [311, 271],
  // Large parts of the kernel that no solution needs.
  bpf: [321, 280],
  perf_event_open: [298, 241],
  userfaultfd: [323, 282],
  io_uring_setup: [425, 425],
};
const CLONE = [56, 220];
const CLONE3 = 435;
const PRLIMIT = [302, 261];
const SOCKET = [41, 198];
const AUDIT_ARCH = [0xc000003e, 0xc00000b7];

const X32_CALLS = 0x40000000;
const CLONE_NEWUSER = 0x10000000;
/** Unix, IPv4 and IPv6. Some other families, such as vsock, reach past a network namespace. */
const FAMILIES = [1, 2, 10];

const [LOAD, IF_EQUAL, IF_AT_LEAST, IF_ANY_BIT, RETURN] = [0x20, 0x15, 0x35, 0x45, 0x06];
const [NUMBER, ARCHITECTURE, FIRST_ARGUMENT] = [0, 4, 16];
const [ALLOW, EPERM, ENOSYS] = [0x7fff0000, 0x50001, 0x50026];

type Instruction = [code: number, operand: number, skipIfTrue?: number, skipIfFalse?: number];

const returning = (verdict: number): Instruction => [RETURN, verdict];
const when = (test: number, operand: number, ...body: Instruction[]): Instruction[] => [
  [test, operand, 0, body.length],
  ...body,
];

/** A call's verdict is `ifAny` where its first argument passes the test with one of the operands. */
function byFirstArgument(call: number, test: number, operands: number[], ifAny: number, otherwise: number) {
  const tests = operands.flatMap((operand) => when(test, operand, returning(ifAny)));
  return when(IF_EQUAL, call, [LOAD, FIRST_ARGUMENT], ...tests, returning(otherwise));
}

/** As classic BPF, which is what bubblewrap's --seccomp reads. */
export function seccompFilter(): Buffer {
  const column = ['x64', 'arm64'].indexOf(process.arch);
  if (column < 0) throw new Error(`it needs an x64 or arm64 processor, and this is ${process.arch}`);
  const program: Instruction[] = [
    [LOAD, ARCHITECTURE],
    [IF_EQUAL, AUDIT_ARCH[column], 1, 0],
    returning(ENOSYS),
    [LOAD, NUMBER],
    ...when(IF_AT_LEAST, X32_CALLS, returning(ENOSYS)),
    ...Object.values(REFUSED).flatMap((numbers) => when(IF_EQUAL, numbers[column], returning(EPERM))),
    // A filter cannot read clone3's flags. On ENOSYS, libc falls back to clone.
    ...when(IF_EQUAL, CLONE3, returning(ENOSYS)),
    ...byFirstArgument(CLONE[column], IF_ANY_BIT, [CLONE_NEWUSER], EPERM, ALLOW),
    // Its own limits only: the first argument is a process, or 0.
    ...byFirstArgument(PRLIMIT[column], IF_EQUAL, [0], ALLOW, EPERM),
    ...byFirstArgument(SOCKET[column], IF_EQUAL, FAMILIES, ALLOW, EPERM),
    returning(ALLOW),
  ];
  const bytes = Buffer.alloc(8 * program.length);
  program.forEach(([code, operand, skipIfTrue = 0, skipIfFalse = 0], i) => {
    bytes.writeUInt16LE(code, 8 * i);
    bytes.set([skipIfTrue, skipIfFalse], 8 * i + 2);
    bytes.writeUInt32LE(operand, 8 * i + 4);
  });
  return bytes;
}
