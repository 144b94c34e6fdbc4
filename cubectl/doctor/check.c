#include "cubectl/doctor/check.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/base/text.h"

void finding_set(struct finding *finding, enum verdict verdict, const char *fix, const char *format,
                 ...)
{
    if (*finding->detail && verdict <= finding->verdict)
        return;
    finding->verdict = verdict;
    text_copy(finding->fix, sizeof(finding->fix), fix ? fix : "");
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(finding->detail, sizeof(finding->detail), format, arguments);
    va_end(arguments);
}
