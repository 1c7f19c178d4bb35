// GNUstep's headers look for these here, where GCC's runtime has nothing. See BlocksStandIn.m.

void *_Block_copy(const void *block);
void _Block_release(const void *block);

#define Block_copy(block) ((__typeof__(block))_Block_copy((const void *)(block)))
#define Block_release(block) _Block_release((const void *)(block))
