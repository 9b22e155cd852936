// Flechette's entry point decodes whole files. These modules of it take one message, and have their types elsewhere.
declare module '@uwdata/flechette/src/index.js' {
  export * from '@uwdata/flechette/dist/types/index-types.js';
}
declare module '@uwdata/flechette/src/decode/record-batch.js' {
  export * from '@uwdata/flechette/dist/types/decode/record-batch.js';
}
declare module '@uwdata/flechette/src/decode/schema.js' {
  export * from '@uwdata/flechette/dist/types/decode/schema.js';
}
declare module '@uwdata/flechette/src/decode/block.js' {
  export * from '@uwdata/flechette/dist/types/decode/block.js';
}
declare module '@uwdata/flechette/src/decode/table-from-ipc.js' {
  export * from '@uwdata/flechette/dist/types/decode/table-from-ipc.js';
}
declare module '@uwdata/flechette/src/util/read.js' {
  export * from '@uwdata/flechette/dist/types/util/read.js';
}
declare module '@uwdata/flechette/src/decode/dictionary-batch.js' {
  export * from '@uwdata/flechette/dist/types/decode/dictionary-batch.js';
}
