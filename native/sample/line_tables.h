/* Decodes the table that gives each instruction of a code object its line. */
#ifndef MXPROF_LINE_TABLES_H
#define MXPROF_LINE_TABLES_H

#include "api.h"

/* `offset` is in bytes of the bytecode. 0 where the instruction has no line. Any bytes are safe. */
uint32_t line_table_find(enum line_table_format format, const uint8_t *table, size_t size,
                         uint32_t first_line, uint32_t offset);

#endif
